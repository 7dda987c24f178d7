package channel

import (
	"slices"
	"testing"

	"github.com/relay/relay/hop"
)

func TestReceiverHoldsNoMoreFragmentsThanWereAgreed(t *testing.T) {
	at := func(payload byte, offset int64) Fragment { return Fragment{hop.Digest{payload}, offset} }
	held := partials{at(1, 40), at(2, 0), at(3, 30)}
	for name, c := range map[string]struct {
		limits        Limits
		kept, dropped partials
	}{
		"with room":      {Limits{Uploads: 4, Message: 100}, partials{at(1, 40), at(3, 30), at(4, 30)}, partials{at(2, 0)}},
		"too many":       {Limits{Uploads: 1, Message: 100}, partials{at(4, 30)}, partials{at(2, 0), at(1, 40), at(3, 30)}},
		"too many bytes": {Limits{Uploads: 4, Message: 99}, partials{at(3, 30), at(4, 30)}, partials{at(2, 0), at(1, 40)}},
	} {
		kept, dropped := held.touch(at(4, 30), c.limits)
		if !slices.Equal(kept, c.kept) || !slices.Equal(dropped, c.dropped) {
			t.Errorf("%s: kept %v and dropped %v", name, kept, dropped)
		}
	}
}
