package client_test

import (
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/testkit/lab"
)

func TestPartOfAPayloadThatWasDiscardedIsRemoved(t *testing.T) {
	for _, pulls := range []string{"long", "short", "after restarts"} {
		t.Run(pulls, func(t *testing.T) {
			runSite(t, "limits: {request: 128KiB}", func(t *testing.T, s *site) {
				large := "a-large-one: " + strings.Repeat("0123456789", 200_000)
				parts := func() []string {
					files, _ := filepath.Glob(filepath.Join(s.config.Dir, "*.part"))
					return files
				}
				s.gateway.Meddle(func(call *lab.Call) *lab.Answer {
					if len(parts()) > 0 {
						return nil
					}
					return call.Forward()
				})
				s.sendToProgram(large)
				c := s.open()
				if err := c.Pull(s.within(10*time.Second), time.Second); err == nil || len(parts()) != 1 {
					t.Fatalf("the pull has left %v: %v", parts(), err)
				}
				s.node.As("admin").Call("POST", "/v1/admin/messages/acme/"+url.PathEscape(idOf(large))+"/discard", "")
				s.gateway.Meddle((*lab.Call).Forward)
				s.sendToProgram("later")
				for range 5 {
					wait := time.Duration(0)
					switch pulls {
					case "long":
						wait = time.Minute
					case "after restarts":
						c = s.open()
					}
					s.must(c.Pull(s.within(time.Hour), wait))
					time.Sleep(time.Minute)
				}
				s.expect("the program", s.books.invoices, []string{"later"})
				if left, _ := os.ReadDir(s.config.Dir); len(left) > 0 {
					t.Errorf("%v is left", left)
				}
			})
		})
	}
}

func TestPartOfAPayloadThatIsDamagedAtTheNodeIsRemoved(t *testing.T) {
	runSite(t, "limits: {request: 128KiB}", func(t *testing.T, s *site) {
		large := "a-large-one: " + strings.Repeat("0123456789", 200_000)
		s.sendToProgram(large)
		for _, path := range s.node.FilesWith([]byte(large)) {
			data, err := s.node.Disk.UnsafeGetFileDataBuffer(path)
			s.must(err)
			data[100] ^= 1
		}
		s.pullAll(s.open())
		s.acme.Await(idOf(large), hop.Failed)
		if left, _ := os.ReadDir(s.config.Dir); len(left) > 0 {
			t.Errorf("%v is left", left)
		}
	})
}
