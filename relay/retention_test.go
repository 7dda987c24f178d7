package relay_test

import (
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/testkit"
	"github.com/relay/relay/internal/testkit/lab"
)

var twoParties = "parties: {a: {token: " + lab.Token("a") + ", may_send_to: ['*']}, b: {token: " + lab.Token("b") + "}}\n"

// A secret is a payload that can be searched for.
type secret []byte

// sendSecrets sends one payload for each place where one can lie: a table, a blob file and a file of its own.
func sendSecrets(n *lab.Node, to string, seed byte, headers ...string) (secrets []secret) {
	random := rand.NewChaCha8([32]byte{seed})
	for i, size := range []int{100, 5000, 1100 << 10} {
		payload := make(secret, size)
		_, _ = random.Read(payload)
		id := to + strconv.Itoa(i)
		n.As("a").Send(to, id, string(payload), append([]string{"Relay-Group", id}, headers...)...)
		secrets = append(secrets, payload)
	}
	return secrets
}

func expectReadable(t *testing.T, n *lab.Node, secrets []secret, want bool) {
	t.Helper()
	for _, payload := range secrets {
		// A log may split one of the two.
		files := append(n.FilesWith(payload[:32]), n.FilesWith(payload[64:96])...)
		if len(files) > 0 != want {
			t.Errorf("the payload of %d bytes can be read in %v", len(payload), files)
		}
	}
}

// A stalledDownload takes the first kilobyte, and the rest only once resume is closed.
type stalledDownload struct {
	*httptest.ResponseRecorder
	stall  func()
	resume <-chan struct{}
}

func (d *stalledDownload) Write(p []byte) (int, error) {
	if d.Body.Len()+len(p) > 1<<10 {
		d.stall()
		<-d.resume
	}
	return d.ResponseRecorder.Write(p)
}

func TestPayloadSettledDuringABackupIsScrubbedAfterIt(t *testing.T) {
	lab.Run(t, func(t *testing.T, l *lab.Lab) {
		n := l.Start("edge", twoParties+"retention: 0\nroutes: [{to: '*', mailbox: {}}]")
		secrets := sendSecrets(n, "b", 1)
		for i := range 100 {
			n.As("a").Send("a", strconv.Itoa(i), "stays")
		}
		stalled, resume := make(chan struct{}), make(chan struct{})
		download := &stalledDownload{httptest.NewRecorder(), sync.OnceFunc(func() { close(stalled) }), resume}
		request := httptest.NewRequest(http.MethodPost, "/v1/admin/backup", nil)
		request.Header.Set("Authorization", "Bearer "+lab.Token("admin"))
		var backup sync.WaitGroup
		backup.Go(func() {
			defer download.stall()
			n.AdminHandler().ServeHTTP(download, request)
		})
		<-stalled
		n.As("b").Collect(len(secrets))
		close(resume)
		backup.Wait()
		if download.Code != http.StatusOK {
			t.Fatal(download.Code, download.Body)
		}
		time.Sleep(10 * time.Second)
		expectReadable(t, n, secrets, false)
	})
}

func TestDiscardedPayloadIsScrubbed(t *testing.T) {
	testkit.Bulky(t)
	for _, retention := range []string{"0", "24h"} {
		for _, restart := range []string{"never", "before", "after"} {
			t.Run("retention "+retention+", power cut "+restart, func(t *testing.T) {
				lab.Run(t, func(t *testing.T, l *lab.Lab) {
					l.Serve("hook", http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusBadRequest) }))
					n := l.Start("edge", twoParties+"retention: "+retention+
						"\nroutes: [{to: b, mailbox: {}}, {to: c, webhook: {url: 'http://hook', proxy: none}, retry: {attempts: 1}}]")
					kept, discarded := sendSecrets(n, "b", 1), sendSecrets(n, "c", 2)
					for i := range discarded {
						n.As("a").Await("c"+strconv.Itoa(i), hop.Failed)
					}
					if restart == "before" {
						n.Restart()
					}
					time.Sleep(10 * time.Second)
					expectReadable(t, n, discarded, true)
					for i := range discarded {
						n.As("admin").Call(http.MethodPost, "/v1/admin/messages/a/c"+strconv.Itoa(i)+"/discard", "")
					}
					if restart == "after" {
						n.Restart()
					}
					time.Sleep(10 * time.Second)
					expectReadable(t, n, discarded, false)
					expectReadable(t, n, kept, true)
				})
			})
		}
	}
}

// replayable counts the messages to a recipient whose payloads the node still has.
func replayable(n *lab.Node, to string) (count int) {
	for i := range 3 {
		if n.As("admin").Try(http.MethodGet, "/v1/admin/messages/a/"+to+strconv.Itoa(i)+"/payload", "").Code == http.StatusOK {
			count++
		}
	}
	return count
}

func TestRetentionZeroScrubsWhatWasKeptBefore(t *testing.T) {
	lab.Run(t, func(t *testing.T, l *lab.Lab) {
		n := l.Start("edge", twoParties+"routes: [{to: a, mailbox: {}, retention: 1h}, {to: b, mailbox: {}}]")
		kept, secrets := sendSecrets(n, "a", 1), sendSecrets(n, "b", 2)
		n.Restart()
		n.As("a").Collect(len(kept))
		n.As("b").Collect(len(secrets))
		expectReadable(t, n, secrets, true)
		n.Config.Retention = new(time.Duration(0))
		n.Restart()
		time.Sleep(10 * time.Second)
		expectReadable(t, n, secrets, false)
		expectReadable(t, n, kept, true)
	})
}

func TestChangedRetentionReachesWhatIsKept(t *testing.T) {
	testkit.Bulky(t)
	for name, apply := range map[string]func(*testing.T, *lab.Node){
		"restart": func(_ *testing.T, n *lab.Node) { n.Restart() },
		"reload": func(t *testing.T, n *lab.Node) {
			if _, err := n.Reconfigure(t.Context(), n.Config); err != nil {
				t.Fatal(err)
			}
		},
	} {
		for _, retention := range []time.Duration{5 * time.Minute, 15 * time.Minute} {
			t.Run(name+" to "+retention.String(), func(t *testing.T) {
				lab.Run(t, func(t *testing.T, l *lab.Lab) {
					// Both routes lead to one queue, so one acknowledgement settles messages of both.
					n := l.Start("edge", twoParties+"retention: 10m\npeers: {hub: {url: 'http://hub', token: "+lab.Token("edge")+"}}\n"+
						"routes: [{to: b, peer: hub}, {to: c, peer: hub, retention: 10m}]")
					sendSecrets(n, "b", 1)
					sendSecrets(n, "c", 2)
					l.Serve("hook", http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { _, _ = io.Copy(io.Discard, r.Body) }))
					l.Start("hub", "peers: {edge: {token: "+lab.Token("edge")+", may_send_as: [a], may_send_to: ['*']}}\n"+
						"routes: [{to: '*', webhook: {url: 'http://hook', proxy: none}}]")
					n.As("a").Await("c2", hop.Delivered)
					settled := time.Now()
					time.Sleep(2 * time.Minute)
					n.Config.Retention = &retention
					apply(t, n)
					for _, age := range []time.Duration{4 * time.Minute, 6 * time.Minute, 11 * time.Minute, 16 * time.Minute} {
						time.Sleep(age - time.Since(settled))
						for to, kept := range map[string]bool{"b": age < retention, "c": age < 10*time.Minute} {
							if count := replayable(n, to); kept && count != 3 || !kept && count != 0 {
								t.Errorf("after %v, %d of the 3 payloads for %s are kept", age, count, to)
							}
						}
					}
					if files, _ := n.Disk.List("/data/payloads"); len(files) > 0 {
						t.Errorf("payload files are left: %v", files)
					}
				})
			})
		}
	}
}

func TestMessageThatIsKeptLongerThanItsNeighbourStaysSettled(t *testing.T) {
	lab.Run(t, func(t *testing.T, l *lab.Lab) {
		const window = "defaults: {duplicate_window: 2m}\n"
		edge := l.Start("edge", twoParties+window+"retention: 1h\npeers: {hub: {url: 'http://hub', token: "+lab.Token("edge")+"}}\n"+
			"routes: [{to: c, peer: hub}, {to: '*', peer: hub, retention: 1h}]")
		hub := l.Start("hub", twoParties+window+"peers: {edge: {token: "+lab.Token("edge")+", may_send_as: [a], may_send_to: ['*']}}\n"+
			"routes: [{to: a, mailbox: {}}, {to: '*', webhook: {url: 'http://hook', proxy: none}}]")
		calls := make(chan string, 10)
		l.Serve("hook", http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { calls <- r.Header.Get("Relay-Id") }))
		// Nobody collects this one, so the queue is not settled up to the others.
		edge.As("a").Send("a", "unread", "unread")
		edge.As("a").Await("unread", hop.Forwarded)
		// Their outcomes then come together.
		hub.As("admin").Call(http.MethodPost, "/v1/admin/links/peer/edge/pause", "")
		edge.As("a").Send("b", "kept", "kept")
		edge.As("a").Send("c", "goes", "goes")
		time.Sleep(10 * time.Second)
		hub.As("admin").Call(http.MethodPost, "/v1/admin/links/peer/edge/resume", "")
		edge.As("a").Await("kept", hop.Delivered)
		edge.As("a").Await("goes", hop.Delivered)

		edge.Config.Retention = new(time.Minute)
		edge.Restart()
		time.Sleep(10 * time.Minute)
		hub.Wipe()
		time.Sleep(time.Minute)
		if len(calls) != 2 {
			t.Errorf("the webhook got %d calls for 2 messages", len(calls))
		}
	})
}
