package relay_test

import (
	"bytes"
	"errors"
	"strconv"
	"strings"
	"testing"

	"github.com/relay/relay/internal/testkit/lab"
	"github.com/relay/relay/journal"
)

func TestNodeRefusesToStartOnALogThatIsDamagedEarly(t *testing.T) {
	lab.Run(t, func(t *testing.T, l *lab.Lab) {
		n := l.Start("edge", "parties: {a: {token: "+lab.Token("a")+", may_send_to: [a]}}\nroutes: [{to: a, mailbox: {}}]")
		for i := range 200 {
			n.As("a").Send("a", strconv.Itoa(i), "order "+strconv.Itoa(i)+".")
		}
		n.Kill()
		victim := []byte("order 10.")
		log, err := n.Disk.UnsafeGetFileDataBuffer(n.FilesWith(victim)[0])
		if err != nil {
			t.Fatal(err)
		}
		log[bytes.Index(log, victim)] ^= 1
		for range 2 {
			if err := n.TryStart(); !errors.Is(err, journal.ErrDamaged) || !strings.Contains(err.Error(), "relay journal salvage") {
				t.Fatalf("starting: %v", err)
			}
		}
	})
}
