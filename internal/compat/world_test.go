package compat

import (
	"fmt"
	"net/http"
	"regexp"
	"strings"
	"testing"

	"github.com/relay/relay/internal/as4test"
	"github.com/relay/relay/internal/testkit/lab"
)

// configs are of the nodes whose disks are recorded, but for far. edge dials hub through a gateway.
var configs = map[string]string{
	"hub": `
kafka: {brokers: [BROKER]}
as4: {id: hub, keys: [{cert: CERT, key: KEY}]}
parties:
  acme: {token: $acme, may_send_to: ["*"]}
  erp: {token: $erp}
  audit: {token: $audit, may_read: [erp, news]}
  meter: {token: $meter, may_send_to: [far], duplicate_count: 1}
  far: {as4: {id: far, certificate: CERT, url: "http://far/as4", proxy: none}}
peers:
  edge: {token: $link, may_send_as: [globex], may_send_to: [erp]}
  inside: {kafka: {send: hub.to.inside, receive: inside.to.hub, partitions: 2}}
routes:
  - {to: far, as4: {}}
  - {to: plant, peer: inside}
  - {to: orders, kafka: {topic: orders, partitions: 1}}
  - {to: shop, webhook: {url: "http://shop", proxy: none}, retry: {interval: 5m}}
  - {to: "*", mailbox: {}}
sources: [{kafka: {topic: invoices}, from: billing, to: erp}]`,
	"edge": `
parties: {globex: {token: $globex, may_send_to: [erp]}}
peers: {hub: {url: "http://gateway", token: $link, limits: {in_flight: 1}}}
routes: [{to: erp, peer: hub}]`,
	"inside": `
kafka: {brokers: [BROKER]}
parties: {plant: {token: $plant}}
peers: {hub: {kafka: {send: inside.to.hub, receive: hub.to.inside, partitions: 2}, may_send_as: [acme], may_send_to: [plant]}}
routes: [{to: plant, mailbox: {}}]`,
	"far": `
as4: {id: far, keys: [{cert: CERT, key: KEY}]}
parties:
  erp: {token: $erp}
  hub: {may_send_to: [erp], as4: {id: hub, certificate: CERT, deliver_to: erp}}`,
	"a": memberConfig,
	"b": memberConfig,
}

const memberConfig = `
kafka: {brokers: [BROKER]}
cluster: {token: $cluster, members: {a: "http://a", b: "http://b"}, homes: {erp: a, crm: a}, partitions: 2}
parties:
  acme: {token: $acme, may_send_to: ["*"]}
  erp: {token: $erp}
  crm: {token: $crm}`

var tokenOf = regexp.MustCompile(`\$\w+`)

// large needs a file, and fragments between nodes.
var large = strings.Repeat("0123456789", 250_000)

// everyHeader fills the envelope.
var everyHeader = []string{
	"Relay-Conversation", "order 17", "Relay-Type", "invoice", "Relay-Idempotent", "true", "Relay-Property-Region", "eu",
	"Relay-Expires", "2000-06-01T00:00:00Z", "Content-Type", "application/json", "traceparent", "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01",
}

type world struct {
	*lab.Lab
	t       *testing.T
	archive archive
	nodes   map[string]*lab.Node
}

func newWorld(t *testing.T, l *lab.Lab, a archive) *world {
	return &world{l, t, a, map[string]*lab.Node{}}
}

// start runs a node on its disk in the archive, or on an empty one.
func (w *world) start(name string) *lab.Node { return w.startOn(name, name) }

func (w *world) startOn(folder, name string) *lab.Node {
	w.t.Helper()
	files := as4test.Files(w.t, as4test.Key("example"))
	config := tokenOf.ReplaceAllStringFunc(configs[name], func(of string) string { return lab.Token(of[1:]) })
	config = strings.NewReplacer("BROKER", lab.KafkaAddress, "CERT", files.Cert, "KEY", files.Key).Replace(config)
	w.nodes[name] = w.StartOn(w.archive.disk(w.t, folder), name, config)
	return w.nodes[name]
}

func operate(n *lab.Node, path, body string) {
	n.As("admin").Call(http.MethodPost, "/v1/admin"+path, body)
}

func acknowledge(n *lab.Node, mailbox, lease, more string) {
	n.As(mailbox).Call(http.MethodPost, "/v1/mailboxes/"+mailbox+"/ack", fmt.Sprintf(`{"lease":%q%s}`, lease, more))
}

// byGroup spells out what a mailbox gave. Payloads are their ids unless they are large, or an invoice.
func byGroup(letters []lab.Letter) string {
	groups := map[string][]string{}
	for _, l := range letters {
		text := l.ID
		switch body := string(l.Body); {
		case body == large:
			text += " (large)"
		case l.Type != "":
			text = fmt.Sprint(body, " ", l.Conversation, " ", l.Type, " ", l.Idempotent, " ", l.Properties, " ", l.Expires.Month(), " ", l.ContentType, " ", len(l.TraceParent))
		case body != l.ID:
			text = "payload " + body
		}
		groups[l.Group] = append(groups[l.Group], text)
	}
	return fmt.Sprint(groups)
}

// invoice is how byGroup spells a message with everyHeader.
const invoice = `{"total":5} order 17 invoice true map[region:eu] June application/json 55`
