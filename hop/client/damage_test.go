package client_test

import (
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/testkit/lab"
)

func TestPayloadThatIsDamagedAtTheProgramComesAgainBeforeItsFollowers(t *testing.T) {
	runSite(t, "limits: {request: 128KiB}", func(t *testing.T, s *site) {
		texts := []string{"before", "a large one: " + strings.Repeat("0123456789", 40_000), "after"}
		var damage sync.Once
		s.gateway.Meddle(func(call *lab.Call) *lab.Answer {
			if files, _ := filepath.Glob(filepath.Join(s.config.Dir, "*.part")); len(files) > 0 {
				damage.Do(func() { overwriteStart(t, files[0]) })
			}
			return call.Forward()
		})
		s.sendToProgram(texts...)
		s.pullAll(s.open())
		s.expect("the program", s.books.invoices, texts)
		s.acme.Await(idOf(texts[1]), hop.Delivered)
	})
}

func overwriteStart(t *testing.T, path string) {
	file, err := os.OpenFile(path, os.O_WRONLY, 0)
	if err == nil {
		defer file.Close()
		_, err = file.WriteString("damage")
	}
	if err != nil {
		t.Error(err)
	}
}
