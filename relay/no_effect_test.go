package relay

import (
	"net/http"
	"strings"
	"testing"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/as4test"
)

// spelledOut replaces the capitals of these tests' configurations.
func spelledOut(t *testing.T) *strings.Replacer {
	files := as4test.Files(t, as4test.Key("example"))
	pair := "cert: " + files.Cert + ", key: " + files.Key
	return strings.NewReplacer(
		"GATEWAY ", "as4: {id: me, keys: [{"+pair+"}]}\n", "KAFKA ", "kafka: {brokers: 'k:1'}\n", "NO_CREATING ", "kafka: {brokers: 'k:1', create_topics: false}\n",
		"PAIR", pair, "CERT", files.Cert,
	)
}

func TestSettingThatWouldHaveNoEffectIsRefusedByName(t *testing.T) {
	spell := spelledOut(t)
	partner := func(keys string) string {
		return "GATEWAY parties: {a: {as4: {id: a, certificate: CERT, " + keys + "}}}"
	}
	for _, c := range [][2]string{
		{"drain_timeout: 0", "drain_timeout"},
		{"max_payload: 0", "max_payload"},
		{"routes: [{to: a, webhook: {url: 'https://a', timeout: 0}}]", "routes[0].webhook.timeout"},
		{"routes: [{to: a, webhook: {url: 'https://a'}, retry: {backoff: 0}}]", "routes[0].retry.backoff"},
		{"routes: [{to: a, mailbox: {lease: 0s}}]", "routes[0].mailbox.lease"},
		{"peers: {b: {token: x, limits: {message: 0}}}", "peers.b.limits.message"},
		{"routes: [{to: a, mailbox: {lease: 13h}}]", "routes[0].mailbox.lease"},

		{"admin: {token: }", "admin.token"},
		{"admin: {token: []}", "admin.token"},
		{"routes: [{to: a, webhook: {url: 'https://a', signing_secret: }}]", "routes[0].webhook.signing_secret"},
		{"routes: [{to: a, webhook: {url: 'https://a', tls: {ca: ''}}}]", "routes[0].webhook.tls.ca"},

		{"KAFKA routes: [{to: a, kafka: {}, retry: {attempts: 3}}]", "routes[0].retry.attempts"},
		{"KAFKA routes: [{to: a, kafka: {}, retry: {for: 1h}}]", "routes[0].retry.for"},
		{"KAFKA routes: [{to: a, kafka: {}, retry: {interval: 1m}}]", "routes[0].retry.interval"},
		{"KAFKA routes: [{to: a, kafka: {}, retry: {backoff: 3}}]", "routes[0].retry.backoff"},
		{"KAFKA routes: [{to: a, kafka: {}, retry: {max_interval: 1m}}]", "routes[0].retry.max_interval"},
		{"routes: [{to: a, mailbox: {}, retry: {probe: 1m}}]", "routes[0].retry.probe"},
		{partner("") + "\nroutes: [{to: a, as4: {channel: c}, retry: {probe: 1m}}]", "routes[0].retry.probe"},
		{"routes: [{to: a, mailbox: {}, convert: {max_size: 1MiB}}]", "routes[0].convert.max_size"},
		{"peers: {b: {token: x}}\nroutes: [{to: a, name: n, peer: b}]", "routes[0].name"},

		{"kafka: {brokers: 'k:1', create_topics: false, replication: 3}", "kafka.replication"},
		{"NO_CREATING routes: [{to: a, kafka: {partitions: 3}}]", "routes[0].kafka.partitions"},
		{"NO_CREATING peers: {b: {kafka: {send: x, receive: y, partitions: 3}}}", "peers.b.kafka.partitions"},

		{"defaults: {gap_timeout: 0}\nparties: {a: {skip_gaps: true}}", "parties.a.skip_gaps"},
		{"defaults: {group_remember: 1h}", "defaults.group_remember"},
		{"defaults: {group: all, extract: {group: /g}}", "defaults.group"},
		{"defaults: {extract: {group: /g}}\nparties: {a: {group: all}}", "parties.a.group"},
		{"parties: {a: {extract: {group: /g}, overrides: [{to: b, group: all}]}}", "parties.a.overrides[0].group"},
		{"parties: {a: {group: all, extract: {group: /g}, overrides: [{to: b, group: b, extract: {}}]}}", "parties.a.group"},
		{"parties: {a: {idempotent: false, overrides: [{to: b, duplicates: flag}]}}", "parties.a.overrides[0].duplicates"},
		{"parties: {a: {may_send_to: [erp], overrides: [{to: epr, quota: 1MiB}]}}", "parties.a.overrides[0].to"},
		{"parties: {a: {may_send_to: ['*', '!hr*'], overrides: [{to: 'hr-*', quota: 1MiB}]}}", "parties.a.overrides[0].to"},
		{"KAFKA peers: {b: {kafka: {send: x, receive: y}}}\nsources: [{kafka: {topic: y}, from: a, to: a}]", "peers.b.kafka.receive"},
		{"KAFKA peers: {b: {kafka: {send: x, receive: y}}}\nsources: [{kafka: {topic: x}, from: a, to: a}]", "peers.b.kafka.send"},
		{"KAFKA parties: {a: {extract: {id: /id}}}\nsources: [{kafka: {topic: t}, from: a, to: a}]", "parties.a.extract"},
		{"KAFKA parties: {a: {wait: delivered}}\nsources: [{kafka: {topic: t}, from: a, to: a}]", "parties.a.wait"},
		{"GATEWAY parties: {a: {extract: {id: /id}, as4: {id: a, certificate: CERT}}}", "parties.a.extract"},

		{"parties: {a: {may_read: ['*', '!a']}}", "parties.a.may_read[1]"},
		{"parties: {a: {subscriptions: {networks: [10.0.0.0/8]}}}", "parties.a.subscriptions.networks"},
		{"KAFKA parties: {a: {may_send_to: [b]}}\nsources: [{kafka: {topic: t}, from: a, to: {header: to}, may_send_to: ['*']}]", "parties.a.may_send_to"},
		{"KAFKA parties: {a: {may_send_to: ['*', '!hr']}}\nsources: [{kafka: {topic: t}, from: a, to: {header: to}, may_send_to: ['h*']}]", "parties.a.may_send_to"},
		{"subscriptions: {networks: [10.0.0.0/8]}", "subscriptions.networks"},
		{"subscriptions: {webhook_hosts: [h], networks: ['::ffff:10.0.0.0/104']}", "subscriptions.networks[0]"},
		{"parties: {a: {may_read: [b], subscriptions: {mailboxes: [a, b, box]}}}", "parties.a.subscriptions.mailboxes[2]"},

		{"tls: {PAIR, client_ca: CERT}", "tls.client_ca"},
		{"parties: {a: {}}\nhop: {listen: '127.0.0.1:0', tls: {PAIR, client_ca: CERT}}", "hop.tls.client_ca"},
		{"tls: {PAIR, client_ca: CERT}\nparties: {a: {token: x}}", "tls.client_ca"},
		{"tls: {PAIR, client_ca: CERT}\npeers: {b: {certificate: CERT}}", "tls.client_ca"},
		{"peers: {b: {token: x}}\nhop: {listen: '127.0.0.1:0', tls: {PAIR, client_ca: CERT}}", "hop.tls.client_ca"},
		{"parties: {a: {certificate: CERT}}", "parties.a.certificate"},
		{"tls: {PAIR}\npeers: {b: {subject: b}}", "peers.b.subject"},

		{"as4: {id: me, keys: [{PAIR, password: x}]}", "as4.keys[0].password"},
		{partner("headers: {A: b}"), "parties.a.as4.headers"},
		{partner("tls: {ca: CERT}"), "parties.a.as4.tls"},
		{partner("proxy: none"), "parties.a.as4.proxy"},
		{partner("concurrency: 2"), "parties.a.as4.concurrency"},
		{partner("timeout: 1m"), "parties.a.as4.timeout"},
		{partner("encrypt: false, encrypt_for: CERT"), "parties.a.as4.encrypt_for"},
		{"GATEWAY parties: {a: {as4: {id: a, sign: false, encrypt: false, key_reference: key-id}}}", "parties.a.as4.key_reference"},
		{partner("sign: false, encrypt: false"), "parties.a.as4.certificate"},
		{partner("sign: false, encrypt_for: CERT"), "parties.a.as4.certificate"},
		{partner("wrap_receipts: true"), "parties.a.as4.wrap_receipts"},
		{partner("sign: false, keep_receipts: 30d"), "parties.a.as4.keep_receipts"},
		{partner("username: u, password: p"), "parties.a.as4.password"},
		{partner("resend_after: 1m"), "parties.a.as4.resend_after"},
	} {
		if _, got := loadText(t, spell.Replace(c[0])); !strings.Contains(got, ": "+c[1]+": ") || strings.Contains(got, "\n") {
			t.Errorf("%s\ngave %q, want one problem with %s", c[0], got, c[1])
		}
	}
}

func TestSettingIsAcceptedWhereItHasAnEffect(t *testing.T) {
	spell := spelledOut(t)
	for _, text := range []string{
		"min_free: 0\nretention: 0\npeers: {b: {token: x, quota: 0}}\nroutes: [{to: a, mailbox: {}, retry: {attempts: 0, for: 0, interval: 1m}}]",
		"KAFKA routes: [{to: a, kafka: {partitions: 3}, retry: {probe: 1m}}]",
		"defaults: {skip_gaps: true, duplicates: flag, group_remember: 8d}\nparties: {a: {gap_timeout: 0, idempotent: false, duplicate_window: 9d}}",
		"KAFKA parties: {a: {token: x, extract: {id: /id}, wait: reply}}\nsources: [{kafka: {topic: t}, from: a, to: a}]",
		"parties: {a: {extract: {id: /id, group: /g}, overrides: [{to: b, group: all, extract: {id: /id}}, {to: c, group: ''}]}}",
		"parties: {a: {group: all, overrides: [{to: b, extract: {group: /g}}]}}",
		"KAFKA parties: {a: {token: x, group: all, extract: {group: /g}}}\nsources: [{kafka: {topic: t}, from: a, to: a}]",
		"KAFKA defaults: {group: all, extract: {group: /g}}\nsources: [{kafka: {topic: t}, from: a, to: a}]",
		"GATEWAY parties: {a: {token: x, group: all, extract: {group: /g}, as4: {id: a, certificate: CERT}}}",
		"tls: {PAIR, client_ca: CERT}\npeers: {b: {subject: b}}",
		"parties: {a: {may_send_to: ['eu-*'], overrides: [{to: '*-bulk', quota: 1MiB}]}}",
		"subscriptions: {networks: [10.0.0.0/8]}\nparties: {a: {subscriptions: {webhook_hosts: [h]}}}",
		"subscriptions: {webhook_hosts: [h]}\nparties: {a: {subscriptions: {networks: [10.0.0.0/8]}}}",
		"parties: {a: {may_read: ['*', '!a*'], subscriptions: {mailboxes: ['a*', 'box-*', '!ab'], topics: [], webhook_hosts: [], networks: [10.0.0.0/8]}}}",
		"KAFKA parties: {a: {token: x, may_send_to: [b]}}\nsources: [{kafka: {topic: t}, from: a, to: {header: to}, may_send_to: ['*']}]",
		"KAFKA parties: {a: {may_send_to: ['*', '!hr']}}\nsources: [{kafka: {topic: t}, from: a, to: {header: to}, may_send_to: ['h*', '!hr']}]",
		// A party also sends as a source, through a peer, and in reply.
		"KAFKA parties: {a: {may_send_to: [erp], overrides: [{to: b, group: g}]}, b: {}}\nsources: [{kafka: {topic: t}, from: a, to: b}]",
		"parties: {a: {may_send_to: [erp], overrides: [{to: b, duplicate_window: 9d}]}}\npeers: {p: {token: x, may_send_as: [a], may_send_to: [b]}}",
		"parties: {a: {may_send_to: [erp], overrides: [{to: b, quota: 1MiB}]}, b: {may_send_to: [a]}}",
		"peers: {b: {token: x}}\nroutes: [{to: a, peer: b}, {to: c, name: a, mailbox: {}}, {to: d, name: e, mailbox: {}}, {to: e, peer: b}]",
		"GATEWAY parties: {a: {as4: {id: a, certificate: CERT, sign: false}}}",
		"GATEWAY parties: {a: {as4: {id: a, certificate: CERT, username: u, password: p, resend_after: 1m}}}\nroutes: [{to: a, as4: {channel: c}}]",
		"GATEWAY parties: {a: {wait: delivered, as4: {id: a, certificate: CERT, username: u, password: p, url: 'https://a', pull: [c]}}}",
	} {
		mustLoad(t, spell.Replace(text))
	}
	// A program may serve Handler with TLS of its own.
	if err := (Config{Parties: map[string]Party{"a": {Subjects: []string{"a"}}}}).Validate(); err != nil {
		t.Error(err)
	}
}

func TestRightToTopicsWithoutKafkaIsWarnedOf(t *testing.T) {
	for text, warned := range map[string]bool{
		"subscriptions: {topics: [t]}":                          true,
		"parties: {a: {subscriptions: {topics: ['a.*']}}}":      true,
		"subscriptions: {topics: []}":                           false,
		"kafka: {brokers: 'k:1'}\nsubscriptions: {topics: [t]}": false,
	} {
		config, problems := loadText(t, text)
		if problems != "" {
			t.Fatal(problems)
		}
		if got := strings.Join(config.Warnings(), "\n"); strings.Contains(got, "subscriptions.topics: has no effect") != warned {
			t.Errorf("%s\ngave the warnings %q", text, got)
		}
	}
}

func TestEmptyListOfRightsTakesAwayTheInheritedOnes(t *testing.T) {
	node := serveText(t, `
kafka: {brokers: '127.0.0.1:1'}
subscriptions: {webhook_hosts: ["*"], networks: [127.0.0.0/8], topics: ["*"]}
parties:
  a: {token: token-of-the-party-a, may_read: [news], subscriptions: {webhook_hosts: [], topics: [], mailboxes: []}}
  b: {token: token-of-the-party-b, subscriptions: {networks: []}}`)
	const hook = `{"webhook":{"url":"http://127.0.0.1:1/"}}`
	for _, c := range [][3]string{{"a", "news", hook}, {"a", "news", `{"kafka":{"topic":"t"}}`}, {"a", "news", `{"mailbox":"a"}`}, {"b", "b", hook}} {
		definition := `{"recipient":"` + c[1] + `","consumer":` + c[2] + `}`
		status, answer := exchange(http.DefaultClient, http.MethodPut, node.url+"/v1/subscriptions/s", definition, "Authorization", "Bearer token-of-the-party-"+c[0])
		if status != http.StatusForbidden {
			t.Errorf("%s: %d %.100s", c, status, answer)
		}
	}
}

// Over Kafka such a reply would be sent all the same, and over HTTP it would wait for ever.
func TestReplyIsNotQueuedForAPeerThatIsReceiveOnly(t *testing.T) {
	eachKindOfPeer(t, func(t *testing.T, p *pair) {
		hub := p.hub.Load()
		config := hub.plan().config
		edge := config.Peers["edge"]
		edge.ReceiveOnly = true
		config.Peers = map[string]Peer{"edge": edge}
		if _, err := hub.Reconfigure(t.Context(), config); err != nil {
			t.Fatal(err)
		}
		if _, err := p.edge.Send(t.Context(), hop.Envelope{From: "a", To: "b", ID: "1", ReplyWanted: true}, nil); err != nil {
			t.Fatal(err)
		}
		p.deliver(t, "1")
		if _, err := hub.Send(t.Context(), hop.Envelope{From: "b", To: "a", ID: "2", InReplyTo: "1"}, nil); hop.CodeOf(err) != hop.UnknownRecipient {
			t.Errorf("a reply that has no other way got %v", err)
		}
	})
}

func TestExcludedHostMayBeWrittenWithItsFinalDot(t *testing.T) {
	node := serveText(t, `subscriptions: {webhook_hosts: ["*", "!intranet.example."]}`)
	wantAnswer(t, http.StatusForbidden, "intranet", http.MethodPut, node.url+"/v1/subscriptions/s",
		`{"recipient":"a","consumer":{"webhook":{"url":"https://intranet.example./"}}}`)
}
