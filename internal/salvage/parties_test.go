package salvage

import (
	"slices"
	"strings"
	"testing"

	"github.com/relay/relay/internal/engine"
	"github.com/relay/relay/internal/enginetest"
	"github.com/relay/relay/journal"
)

func TestSalvageSaysThatNoListOfPartiesIsLeft(t *testing.T) {
	withParties := config
	withParties.Parties = map[string]engine.Party{"b": {Generation: 1}}
	n := enginetest.Start(t, "n", withParties)
	n.Close()
	// Opening the journal moves the list and its spare into a table, and no engine writes them again.
	j, err := journal.Open(on(t, n.Disk), journal.Options{Dir: "/data", Node: "n"})
	check(t, err)
	check(t, j.Close())
	names, err := n.Disk.List("/data/journal")
	check(t, err)
	for _, name := range names {
		if strings.HasSuffix(name, ".sst") {
			check(t, n.Disk.Remove("/data/journal/"+name))
		}
	}
	var findings []Finding
	_, err = Salvage(on(t, n.Disk), "/data", "/new", func(f Finding) { findings = append(findings, f) })
	check(t, err)
	if !slices.ContainsFunc(findings, func(f Finding) bool { return strings.Contains(f.Detail, "counts as removed") }) {
		t.Errorf("found %+v", findings)
	}
}
