package store

import (
	"iter"
	"strconv"
	"strings"
)

// A Tenure tells apart the parties that have sent under one name. The first has zero, and so has any other sender.
// Each has lanes and accounts of its own.
type Tenure uint64

const (
	tenures Counter = "tenure/"
	// tenantGenerations hold one more than the generation, since a counter of zero is none.
	tenantGenerations Counter = "tenant-generation/"
)

// tenureMark parts the name of a lane or of a whole account from its tenure. No name holds it.
const tenureMark = "\x02"

// Tenures yields each name's latest tenure, unless that is zero.
func (r Reader) Tenures() iter.Seq2[string, Tenure] {
	return func(yield func(string, Tenure) bool) {
		for name := range r.countersUnder(tenures) {
			if !yield(name, Tenure(r.Count(tenures+Counter(name)))) {
				return
			}
		}
	}
}

// LastGeneration returns that of the last party to have a name, even if it has been removed.
// It is zero for a party of format 1.
func (r Reader) LastGeneration(name string) int {
	return max(int(r.Count(tenantGenerations+Counter(name)))-1, 0)
}

// SetTenure records who has a name now.
func (t Tx) SetTenure(name string, tenure Tenure, generation int) {
	t.SetCount(tenures+Counter(name), uint64(tenure))
	t.SetCount(tenantGenerations+Counter(name), uint64(generation)+1)
}

// Lane returns this tenure's counterpart of a GroupLane.
func (t Tenure) Lane(lane Lane) Lane { return lane + Lane(t.suffix()) }

// Account returns this tenure's counterpart of a whole account of any tenure.
func (t Tenure) Account(whole string) string {
	whole, _ = cutTenure(whole)
	return whole + t.suffix()
}

func (t Tenure) suffix() string {
	if t == 0 {
		return ""
	}
	return tenureMark + strconv.FormatUint(uint64(t), 10)
}

func cutTenure(name string) (string, Tenure) {
	name, suffix, found := strings.Cut(name, tenureMark)
	if !found {
		return name, 0
	}
	tenure, _ := strconv.ParseUint(suffix, 10, 64) // suffix wrote it
	return name, Tenure(tenure)
}
