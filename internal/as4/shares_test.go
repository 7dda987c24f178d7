package as4_test

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"net/http"
	"runtime"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/as4/ebms"
	"github.com/relay/relay/internal/memory"
	"github.com/relay/relay/internal/testkit"
	"github.com/relay/relay/internal/testkit/lab"
)

// heap returns the bytes that are in use.
func heap() int64 {
	// The second collection empties the pools.
	runtime.GC()
	runtime.GC()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

// twoPartners configures east with west and north, which show their tokens.
func twoPartners(terms, agreement string) string {
	partner := func(name string) string {
		return fmt.Sprintf("%s: {token: %s, may_send_to: erp, %s as4: {sign: false, encrypt: false, id: %[1]s, %[4]s}}", name, lab.Token(name), terms, agreement)
	}
	return fmt.Sprintf("as4: {id: east}\nparties: {erp: {}, %s, %s}\n", partner("west"), partner("north"))
}

func fromNorth(u *ebms.UserMessage) { u.From = party("north", ebms.InitiatorRole) }

func wantTaken(t *testing.T, east *lab.Node, m *ebms.Message) {
	t.Helper()
	if got := pack(t, m, ebms.Security{}).post(east.Handler(), "Authorization", "Bearer "+lab.Token("north")); got.status != http.StatusOK {
		t.Errorf("the other partner got %d %.1500s", got.status, got.body)
	}
}

// beforeTheEnvelope is the beginning of a stranger's request, with many parts.
func beforeTheEnvelope(subtype, content string) wire {
	var body strings.Builder
	for i := range 99 {
		fmt.Fprintf(&body, "--b\r\nContent-ID: <%d>\r\nContent-Type: a/%s\r\n\r\n%s\r\n", i, subtype, content)
	}
	return wire{contentType: "multipart/related; boundary=b; start=envelope", body: body.String()}
}

func TestSmallPartsGoToFilesOnceTheyHaveTakenTheirShareOfMemory(t *testing.T) {
	run(t, func(t *testing.T, w world) {
		east := w.Start("east", twoPartners("", ""))
		// Each takes a buffer of 16 KiB.
		content := strings.Repeat("x", 5<<10)
		sent := beforeTheEnvelope("b", content)
		for range memory.Share/(99*16<<10) + 1 {
			sent.postSlowly(t, east.Handler(), 0, "")
		}
		if len(east.FilesWith([]byte(content))) == 0 {
			t.Error("all parts are in memory")
		}
	})
}

func TestAllThatUnfinishedRequestsHoldIsCounted(t *testing.T) {
	testkit.Bulky(t)
	for name, c := range map[string]struct {
		sent  wire
		count int
	}{
		"headers of parts": {beforeTheEnvelope(strings.Repeat("b", 25<<10), ""), 30},
		"small envelopes":  {wire{contentType: "application/soap+xml", body: "<a>" + strings.Repeat("x", 80<<10)}, 700},
	} {
		t.Run(name, func(t *testing.T) {
			run(t, func(t *testing.T, w world) {
				east := w.Start("east", twoPartners("", ""))
				before := heap()
				for range c.count {
					c.sent.postSlowly(t, east.Handler(), 0, "")
				}
				if held := (heap() - before) >> 20; held > 64 {
					t.Errorf("%d requests hold %d MiB", c.count, held)
				}
			})
		})
	}
}

func TestOnePartnersUnfinishedRequestsKeepNoOtherOut(t *testing.T) {
	testkit.Bulky(t)
	run(t, func(t *testing.T, w world) {
		east := w.Start("east", twoPartners("", ""))
		large := func(u *ebms.UserMessage) { u.To.Role = strings.Repeat("r", 900<<10) }
		stalled := pack(t, invoice("1@west", large), ebms.Security{})
		for range 20 {
			stalled.postSlowly(t, east.Handler(), 60, lab.Token("west"))
		}
		wantTaken(t, east, invoice("1@north", fromNorth, large))
	})
}

func TestReceiptThatWaitsDoesNotKeepItsMessagesEnvelope(t *testing.T) {
	run(t, func(t *testing.T, w world) {
		const receipts, size = 40, 500 << 10
		east := w.Start("east", twoPartners("wait: delivered,", "receipt: callback, url: 'http://west', proxy: none"))
		sent := pack(t, invoice("1@west"), ebms.Security{}).with(t, "<env:Header>", "<env:Header>"+strings.Repeat(" ", size))
		post := func() {
			if got := sent.post(east.Handler(), "Authorization", "Bearer "+lab.Token("west")); got.status != http.StatusAccepted {
				t.Fatalf("the status is %d", got.status)
			}
			synctest.Wait()
		}
		post()
		before := heap()
		for range receipts {
			post()
		}
		if held := heap() - before; held > receipts*size/4 {
			t.Errorf("%d receipts hold %d bytes", receipts, held)
		}
	})
}

func TestLargeAnswersOfAPartnerAreBounded(t *testing.T) {
	testkit.Bulky(t)
	run(t, func(t *testing.T, w world) {
		const calls = 12
		receipt := &ebms.Receipt{UserMessage: []byte("<a/>")}
		envelope := pack(t, receipt.Message(ebms.Info{ID: "r@west", RefTo: "1", Timestamp: time.Now()}), ebms.Security{}).
			with(t, "<env:Header>", "<env:Header>"+strings.Repeat("<a/>", 90_000))
		w.Serve("west", http.HandlerFunc(func(rw http.ResponseWriter, r *http.Request) {
			rw.Header().Set("Content-Type", "multipart/related; boundary=b")
			fmt.Fprintf(rw, "--b\r\n\r\n%s\r\n--b\r\n", envelope.body)
			_ = http.NewResponseController(rw).Flush()
			time.Sleep(time.Second)
		}))
		east := w.east(setup{agreement: "sign: false, encrypt: false, concurrency: 16"})
		before := heap()
		for i := range calls {
			east.As("erp").Send("west", fmt.Sprint(i), "hello", "Relay-Group", fmt.Sprint(i))
		}
		synctest.Wait()
		if held := (heap() - before) >> 20; held > 64 {
			t.Errorf("%d answers hold %d MiB", calls, held)
		}
		east.Stop()
		time.Sleep(2 * time.Second)
	})
}

func TestPayloadWhosePartsHaveHugeHeadersIsRefusedUnread(t *testing.T) {
	run(t, func(t *testing.T, w world) {
		var payload bytes.Buffer
		zipper := gzip.NewWriter(&payload)
		for range 20 {
			fmt.Fprintf(zipper, "--b\r\nContent-Type: a/%s\r\n\r\nx\r\n", strings.Repeat("b", 200<<10))
		}
		fmt.Fprint(zipper, "--b--\r\n")
		w.check(zipper.Close())
		erp := w.east(setup{}).As("erp")
		erp.Send("west", "1", payload.String(), "Content-Type", "multipart/related; boundary=b", "Content-Encoding", "gzip")
		wantInTrail(t, erp.Await("1", hop.Failed), hop.TooLarge, "headers")
	})
}

func TestStrangerCannotHaveAGatewayRefuseAnothersMessage(t *testing.T) {
	run(t, func(t *testing.T, w world) {
		east, west := w.east(setup{route: pulledRoute}), w.west(setup{})
		east.As("erp").Send("west", "1", "hello")
		id := pack(t, pullRequest("urn:orders"), signedBy("west")).post(east.Handler()).open(t, "east").ID()
		forged := invoice(id, func(u *ebms.UserMessage) { u.From, u.To = u.To, u.From })
		pack(t, forged, signedBy("stranger")).post(west.Handler()).post(east.Handler())
		if status := east.As("erp").Status("1"); status.State == hop.Failed {
			t.Errorf("west's answer to a forgery has made the message %+v", status)
		}
	})
}

func TestPayloadThatTheHeaderDoesNotListGetsNoReceipt(t *testing.T) {
	run(t, func(t *testing.T, w world) {
		east := w.Start("east", twoPartners("", ""))
		for _, inBody := range []bool{false, true} {
			sent := pack(t, invoice("1@west", func(u *ebms.UserMessage) { u.Parts[0].InBody = inBody }), ebms.Security{})
			sent = sent.with(t, "<eb:PayloadInfo>", "<!--").with(t, "</eb:PayloadInfo>", "-->")
			sent.post(east.Handler(), "Authorization", "Bearer "+lab.Token("west")).wantError(t, ebms.ValueInconsistent, "does not list")
		}
		wantNothingStored(t, east)
	})
}
