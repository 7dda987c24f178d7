package relay_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/relay/relay/internal/testkit/lab"
)

func TestPeersStalledRequestsLeaveConnectionsForAParty(t *testing.T) {
	lab.Run(t, func(t *testing.T, l *lab.Lab) {
		n := startRationed(t, l, 512, partiesOf("b")+"peers: {edge: {token: "+lab.Token("edge")+"}}")
		for range 120 {
			conn := n.connect(partnerAddress)
			if conn == nil {
				break
			}
			go func() {
				_, _ = fmt.Fprint(conn, requestOf("edge", "POST /hop/v1/push"), "\r\nHost: localhost\r\nContent-Length: 1000\r\n\r\nR")
				_, _ = conn.Read(make([]byte, 4096))
			}()
			synctest.Wait()
		}
		if status := n.ask(partnerAddress, requestOf("b", "POST /v1/to/b"), "x"); status != http.StatusAccepted {
			t.Errorf("the party got %d", status)
		}
	})
}

func TestHangingAS4CallbacksLeaveConnectionsForARoute(t *testing.T) {
	const message = `<s:Envelope xmlns:s="http://www.w3.org/2003/05/soap-envelope"><s:Header>
<Messaging xmlns="http://docs.oasis-open.org/ebxml-msg/ebms/v3.0/ns/core/200704/"><UserMessage>
<MessageInfo><Timestamp>2000-01-01T00:00:00Z</Timestamp><MessageId>%d@a</MessageId></MessageInfo>
<PartyInfo><From><PartyId>urn:a</PartyId><Role>urn:r</Role></From><To><PartyId>urn:me</PartyId><Role>urn:r</Role></To></PartyInfo>
<CollaborationInfo><Service>urn:s</Service><Action>x</Action><ConversationId>1</ConversationId></CollaborationInfo>
</UserMessage></Messaging></s:Header><s:Body/></s:Envelope>`
	lab.Run(t, func(t *testing.T, l *lab.Lab) {
		serveHooks(t, l)
		serveSubscribers(t, l)
		n := startRationed(t, l, 512, "as4: {id: {value: 'urn:me', type: none}}\n"+partiesOf("b")+"  a: {token: "+lab.Token("a")+`, may_send_to: b, as4: {
    id: {value: 'urn:a', type: none}, sign: false, encrypt: false, deliver_to: b, receipt: callback, url: 'http://10.0.0.1/hang', proxy: none}}
routes: [{to: healthy, webhook: {url: 'http://hooks/healthy', proxy: none}}, {to: b, mailbox: {}}]`)
		for i := range 100 {
			request, answer := httptest.NewRequest(http.MethodPost, "/as4", strings.NewReader(fmt.Sprintf(message, i))), httptest.NewRecorder()
			request.Header.Set("Authorization", "Bearer "+lab.Token("a"))
			request.Header.Set("Content-Type", "application/soap+xml")
			n.Handler().ServeHTTP(answer, request)
			if answer.Code != http.StatusAccepted {
				t.Fatalf("message %d: %d %s", i, answer.Code, answer.Body)
			}
		}
		time.Sleep(time.Second)
		n.expectDelivery("b", "healthy")
	})
}
