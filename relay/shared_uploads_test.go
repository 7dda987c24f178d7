package relay_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/relay/relay/internal/as4/ebms"
	"github.com/relay/relay/internal/link"
	"github.com/relay/relay/internal/testkit/lab"
)

// twoGateways are the AS4 partners a and b of the gateway me, which may send to erp.
var twoGateways = fmt.Sprintf(`
as4: {id: me}
parties:
  erp: {token: %s, may_send_to: ["*"]}
  a: {token: %s, may_send_to: erp, as4: {id: a, sign: false, encrypt: false, deliver_to: erp}}
  b: {token: %s, may_send_to: erp, as4: {id: b, sign: false, encrypt: false, deliver_to: erp}}
`, lab.Token("erp"), lab.Token("a"), lab.Token("b"))

// as4Push returns a message of one of twoGateways.
func as4Push(t *testing.T, from string, size int) (contentType, body string) {
	t.Helper()
	party := func(id string) ebms.Party {
		return ebms.Party{IDs: []ebms.Typed{{Type: "urn:oasis:names:tc:ebcore:partyid-type:unregistered", Value: id}}, Role: "r"}
	}
	packed, err := ebms.Pack(t.Context(), &ebms.Message{User: &ebms.UserMessage{
		Info: ebms.Info{ID: "1", Timestamp: time.Now()}, From: party(from), To: party("me"), Service: ebms.Typed{Value: "urn:s"}, Action: "a",
		Parts: []ebms.Part{{Payload: link.Bytes(make([]byte, size))}},
	}}, ebms.Security{}, ebms.Storage{})
	if err != nil {
		t.Fatal(err)
	}
	defer packed.Close()
	data, err := io.ReadAll(packed.Open())
	if err != nil {
		t.Fatal(err)
	}
	return packed.ContentType, string(data)
}

func TestOnePartnersUnfinishedAS4UploadsLeaveTheDiskToOtherPartnersAndToReplies(t *testing.T) {
	lab.Run(t, func(t *testing.T, l *lab.Lab) {
		const size = 3 << 20
		l.Serve("hook", http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(make([]byte, size)) }))
		n := startSmall(l, "hub", twoGateways+"routes: [{to: hook, webhook: {url: 'http://hook', proxy: none}}, {to: erp, mailbox: {}}]")
		post := func(from, contentType string, body io.Reader) int {
			request, answer := httptest.NewRequest(http.MethodPost, "/as4", body), httptest.NewRecorder()
			request.Header.Set("Content-Type", contentType)
			request.Header.Set("Authorization", "Bearer "+lab.Token(from))
			n.Handler().ServeHTTP(answer, request)
			return answer.Code
		}
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		contentType, body := as4Push(t, "a", 11<<20)
		go post("a", contentType, stalling{strings.NewReader(body[:len(body)-100]), ctx.Done()})
		synctest.Wait()

		if reply := n.As("erp").Try(http.MethodPost, "/v1/to/hook", "x", "Relay-Wait", "reply"); reply.Body.Len() != size {
			t.Errorf("the webhook's reply is %d %.300s", reply.Code, reply.Body)
		}
		contentType, body = as4Push(t, "b", size)
		if status := post("b", contentType, strings.NewReader(body)); status != http.StatusOK {
			t.Errorf("the other partner got %d", status)
		}
	})
}
