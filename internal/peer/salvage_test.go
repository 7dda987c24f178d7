package peer_test

import (
	"bytes"
	"net/http"
	"testing"
	"time"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/host"
	"github.com/relay/relay/internal/salvage"
	"github.com/relay/relay/internal/testkit/lab"
)

func TestPeerSendsAgainWhatASalvageHasLost(t *testing.T) {
	overSlowLines(t, func(t *testing.T, _ *lab.Lab, s slowLine) {
		for _, id := range numbers(1, 3) {
			s.acme.Send("erp", id, payloadOf(id), "Relay-Group", id)
			s.acme.Await(id, hop.Forwarded)
			time.Sleep(time.Second)
		}
		s.last.Kill()
		victim := []byte(payloadOf("2"))
		log, err := s.last.Disk.UnsafeGetFileDataBuffer(s.last.FilesWith(victim)[0])
		if err != nil {
			t.Fatal(err)
		}
		log[bytes.Index(log, victim)] ^= 1
		onItsDisk := host.With(t.Context(), host.Host{Disk: s.last.Disk})
		if _, err := salvage.Salvage(onItsDisk, s.last.Config.Data, "/salvaged", func(salvage.Finding) {}); err != nil {
			t.Fatal(err)
		}
		s.last.Config.Data = "/salvaged"
		s.last.Start()
		s.last.As("admin").Call(http.MethodPost, "/v1/admin/links/mailbox/erp/resume", "")
		equal(t, "messages", len(s.erp.Collect(2)), 3)
		equal(t, "state of the lost message", s.acme.Status("2").State, hop.Delivered)
	})
}
