package main

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/relay/relay/internal/as4/wssec"
	"github.com/relay/relay/internal/as4test"
	"github.com/relay/relay/internal/host"
	"github.com/relay/relay/internal/testkit"
	"github.com/relay/relay/journal"
	"github.com/relay/relay/relay"
)

func doctor(t *testing.T, code int, text string) output {
	t.Helper()
	path := writeConfig(t, "min_free: 1MiB\nmax_payload: 1MiB\n"+text)
	o := exits(t, code, "doctor", path)
	if left, _ := os.ReadDir(filepath.Dir(path)); len(left) != 1 {
		t.Errorf("doctor left %v", left)
	}
	return o
}

func TestDoctorChecksConfigurationAndDisk(t *testing.T) {
	doctor(t, 0, "").has("data: a sync takes", "0 failures")
	doctor(t, exitFailure, "lisen: a").has(`did you mean "listen"`)
	doctor(t, exitFailure, "data: relay.yaml").has("is not a directory", "To mend")
	exits(t, exitFailure, "doctor", writeConfig(t, "min_free: 1000000GiB")).has("messages are refused", "free some space")
	exits(t, exitFailure, "doctor", "--strict", "--json", writeConfig(t, "min_free: 0\nparties: {a: {token: x}}")).has(`"level":"warning"`, "is short")
}

func TestDoctorFailsADataDirectoryThatANodeCannotOpen(t *testing.T) {
	data := t.TempDir()
	j, err := journal.Open(t.Context(), journal.Options{Dir: data, Node: "relay"})
	succeed(t, err)
	_, err = j.WriteFile("large", 0, strings.NewReader("a payload"))
	succeed(t, errors.Join(err, j.Close()))
	config := "data: " + data
	doctor(t, 0, config)

	path := writeConfig(t, "min_free: 1MiB\nmax_payload: 1MiB\n"+config)
	for _, foreign := range []string{"journal", "journal/MANIFEST-", "payloads", "payloads/large", "synced"} {
		disk := errorfs.Wrap(vfs.Default, errorfs.InjectorFunc(func(op errorfs.Op) error {
			if op.Kind != errorfs.OpStat && strings.HasPrefix(op.Path, filepath.Join(data, foreign)) {
				return fs.ErrPermission
			}
			return nil
		}))
		var text strings.Builder
		code := run(host.With(t.Context(), host.Host{Disk: disk}), []string{"doctor", path}, &text, &text)
		if code != exitFailure || !strings.Contains(text.String(), "chown") {
			t.Errorf("%s is another user's: exit %d\n%s", foreign, code, &text)
		}
	}

	succeed(t, os.WriteFile(filepath.Join(data, "restoring"), nil, 0o600))
	doctor(t, exitFailure, config).has("has not finished")
}

func TestDoctorChecksCertificates(t *testing.T) {
	authority := testkit.NewAuthority(t)
	leaf := authority.Issue(t, "relay", "127.0.0.1")
	serving := func(files ...string) string {
		var chain []byte
		for _, file := range files {
			text, err := os.ReadFile(file)
			succeed(t, err)
			chain = append(chain, text...)
		}
		return fmt.Sprintf("tls: {cert: %s, key: %s}\n", saved(t, "chain.pem", string(chain)), leaf.KeyFile)
	}
	doctor(t, 0, serving(leaf.CertFile, authority.CertFile)).has("is valid until", "its key matches", "its chain ends in")
	doctor(t, 0, serving(leaf.CertFile)).has("warning tls.cert: its chain ends before")
	doctor(t, exitFailure, serving(leaf.CertFile, testkit.NewAuthority(t).CertFile)).has("did not sign it")
	doctor(t, exitFailure, serving(authority.CertFile)).has("is not the certificate's private key")
	succeed(t, os.Chmod(leaf.KeyFile, 0o644))
	doctor(t, 0, serving(leaf.CertFile)).has("every user may read its key")

	path := writeConfig(t, serving(leaf.CertFile)+fmt.Sprintf("parties: {a: {certificate: %s}}\nroutes: [{to: a, webhook: {url: 'https://a.example', tls: {ca: %s}}}]", leaf.CertFile, authority.CertFile))
	for days, want := range map[int]string{350: "expires on", 400: "expired on", -20000: "is not valid before"} {
		var text strings.Builder
		later := host.With(t.Context(), host.Host{Now: func() time.Time { return time.Now().AddDate(0, 0, days) }})
		run(later, []string{"doctor", path, "--json"}, &text, new(strings.Builder))
		var subjects []string
		for _, finding := range jsonLines[relay.Finding](output{t: t, stdout: text.String()}) {
			if strings.Contains(finding.Detail, want) && finding.Mend != "" {
				subjects = append(subjects, finding.Subject)
			}
		}
		if !slices.Equal(subjects, []string{"parties.a.certificate[0]", "routes[0].webhook.tls.ca", "tls.cert"}) {
			t.Errorf("in %d days:\n%s", days, &text)
		}
	}
}

func TestDoctorChecksAS4Keys(t *testing.T) {
	lasting := func(days int) *wssec.KeyPair {
		return as4test.Certify(as4test.Key("gateway").Key, "gateway", time.Now().AddDate(0, 0, days))
	}
	expired, ending, good := as4test.Files(t, lasting(-1)), as4test.Files(t, lasting(10)), as4test.Files(t, lasting(100))
	const own, partner = "as4: {id: a, keys: [{cert: %s, key: %s}]}\n", "parties: {b: {as4: {id: b, certificate: [%s], encrypt_for: [%s]}}}"
	doctor(t, exitFailure, fmt.Sprintf(own, expired.Cert, expired.Key)).has("failure as4.keys:", "expired on")
	doctor(t, 0, fmt.Sprintf(own, ending.Cert, ending.Key)).has("warning as4.keys:", "expires on")
	doctor(t, exitFailure, fmt.Sprintf(own+partner, good.Cert, good.Key, good.Cert, expired.Cert)).has("failure parties.b.as4.encrypt_for:")
	succeed(t, os.Chmod(good.Key, 0o644))
	doctor(t, 0, fmt.Sprintf(own+partner, good.Cert, good.Key, expired.Cert+", "+good.Cert, good.Cert)).
		has("every user may read its key", "warning parties.b.as4.certificate:", "another is used")
}

func TestDoctorChecksPeersWithoutPassingForOne(t *testing.T) {
	const token = "the-token-of-the-link"
	authority := testkit.NewAuthority(t)
	server := authority.Issue(t, "edge", "127.0.0.1")
	edge := openNode(t, fmt.Sprintf("node: edge\ntls: {cert: %s, key: %s}\npeers: {hub: {token: %s, limits: {heartbeat: 100ms}}}", server.CertFile, server.KeyFile, token))
	down := func() string {
		var text strings.Builder
		run(t.Context(), []string{"status", edge.admin, "--json"}, &text, new(strings.Builder))
		_, since, _ := strings.Cut(text.String(), `"kind":"peer","health":"down"`)
		return since
	}
	succeed(t, testkit.Await(t.Context(), func() bool { return down() != "" }))
	before := down()

	good := fmt.Sprintf("node: hub\npeers: {edge: {url: '%s', token: %s, tls: {ca: %s}}}", edge.url, token, authority.CertFile)
	doctor(t, 0, good).has(`answers as "edge"`)
	for _, c := range [][3]string{
		{token, "another-token-entirely", `must list "hub" under peers`},
		{"node: hub", "node: other", `under this node's name, "other"`},
		{"{edge:", "{border:", "list the peer under its own node name"},
		{authority.CertFile, testkit.NewAuthority(t).CertFile, "peers.edge.tls.ca"},
		{"{ca:", "{server_name: other.example, ca:", "peers.edge.tls.server_name"},
		{edge.url, edge.url + "/wrong", "ends before /hop/v1/"},
		{edge.url, "https://" + testkit.Address(t), "check that it runs"},
	} {
		doctor(t, exitFailure, strings.Replace(good, c[0], c[1], 1)).has(c[2])
	}
	if after := down(); after != before {
		t.Errorf("the edge's link was %s, and is %s", before, after)
	}
	exits(t, 0, "doctor", edge.config).has("skipped peers.hub: it dials this node")
}

func TestDoctorChecksKafkaAndChangesNothing(t *testing.T) {
	cluster, err := kfake.NewCluster(kfake.NumBrokers(1), kfake.SeedTopics(2, "orders"))
	succeed(t, err)
	defer cluster.Close()
	cluster.Control(func(request kmsg.Request) (kmsg.Response, error, bool) {
		switch r := request.(type) {
		case *kmsg.InitProducerIDRequest, *kmsg.ProduceRequest:
			t.Errorf("doctor sent a %T", r)
		case *kmsg.CreateTopicsRequest:
			if !r.ValidateOnly {
				t.Error("doctor created a topic")
			}
		}
		return nil, nil, false
	})
	brokers := "kafka: {brokers: '" + cluster.ListenAddrs()[0] + "'"
	doctor(t, 0, brokers+"}\nroutes: [{to: orders, kafka: {}}]").
		has(`"relay-state" does not exist yet`, `"relay/relay/orders" may be written`, `"orders" has a replication factor of 1`)
	doctor(t, exitFailure, brokers+`, create_topics: false}
routes: [{to: orders, kafka: {pin_partitions: 3}}]
sources: [{kafka: {topic: invoices}, from: erp, to: orders}]
peers: {hub: {kafka: {send: out, receive: in}}}`).
		has("create_topics is off", "pinned to 3", `"invoices" does not exist`, `start peer "hub"`, "relay/relay/peer;hub")
	doctor(t, exitFailure, "kafka: {brokers: '"+testkit.Address(t)+"'}").has("kafka.brokers")
}
