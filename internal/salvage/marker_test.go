package salvage

import (
	"strings"
	"testing"
	"testing/synctest"

	"github.com/relay/relay/internal/enginetest"
)

func TestLostMarkerCostsNoMessage(t *testing.T) {
	for _, lost := range []string{"marker.manifest.", "marker.format-version.", "marker."} {
		t.Run(lost, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				// Each start begins a manifest, and keeps the one before.
				n := enginetest.Start(t, "n", config)
				for i := range 3 {
					n = n.PowerCut()
					send(t, n, i, 100)
				}
				n.Close()
				names, err := n.Disk.List("/data/journal")
				check(t, err)
				for _, name := range names {
					if strings.HasPrefix(name, lost) {
						check(t, n.Disk.Remove("/data/journal/"+name))
					}
				}
				n, _, findings := salvaged(t, n.Disk)
				if len(findings) != 1 || findings[0].Kind != Mended {
					t.Errorf("found %+v", findings)
				}
				check(t, n.Resume(t.Context(), "op", "mailbox/b", nil))
				if ids, err := drain(t, n, 100); err != nil || len(ids) != 3 {
					t.Errorf("%v were delivered: %v", ids, err)
				}
			})
		})
	}
}
