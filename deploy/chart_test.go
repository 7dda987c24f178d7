//go:build real

package deploy

import (
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/pflag"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/relay/relay/internal/kafkatest"
	"github.com/relay/relay/internal/testkit"
	"github.com/relay/relay/internal/testkit/partner"
)

func TestChartLints(t *testing.T) {
	output(t, helm(t, "lint", "--strict", chart))
	examples, _ := filepath.Glob("../" + chart + "/examples/*")
	if len(examples) == 0 {
		t.Fatal("there are no examples")
	}
	for _, path := range examples {
		output(t, helm(t, "lint", "--strict", chart, "--values", strings.TrimPrefix(path, "../")))
	}
}

func TestChartRefusesValuesThatCannotWork(t *testing.T) {
	for set, want := range map[string]string{
		"replica=3":              "replica",
		"persistence.size=20":    "persistence",
		"replicas=2":             "without config.cluster",
		"config.cluster.token=x": "config.kafka",
		"config.data=/tmp":       "the chart sets",
		"config.hop.tls.cert=x":  "hopService.enabled",
		"env[0].name=T,env[0].valueFrom.secretKeyRef.name=s,config.admin.token=${T}": "outlive every reload",

		"config.drain_timeout=1d":                        "terminationGracePeriodSeconds",
		"config.drain_timeout=1m 5s":                     "terminationGracePeriodSeconds",
		"config.drain_timeout=5m":                        "terminationGracePeriodSeconds",
		"terminationGracePeriodSeconds=15":               "config.drain_timeout",
		"serviceMonitor.enabled=true":                    "networkPolicy.operators",
		"networkPolicy.peers[0].ipBlock.cidr=10.0.0.0/8": "hopService.enabled",
	} {
		if out, err := helm(t, "template", chart, "--set", set).CombinedOutput(); err == nil || !strings.Contains(string(out), want) {
			t.Errorf("--set %s: %v, want an error with %q\n%.500s", set, err, want, out)
		}
	}
}

func TestChartRefusesNamesThatHelmMayHaveChanged(t *testing.T) {
	template := func(values string) (string, error) {
		cmd := helm(t, "template", chart, "--values", "-")
		cmd.Stdin = strings.NewReader(values)
		out, err := cmd.CombinedOutput()
		return string(out), err
	}
	for values, want := range map[string]string{
		`config: {as4: {id: 004000001}}`:                                         "config.as4.id",
		`config: {routes: [{to: NO}]}`:                                           "config.routes[0].to",
		`config: {parties: {a: {may_send_to: [b, 007]}}}`:                        "config.parties.a.may_send_to[1]",
		`config: {parties: {004000002: {token: t}, a: {may_read: "004000002"}}}`: "1048578",
		`config: {parties: {004000009: {token: t}}}`:                             "numericNames",
		`config: {peers: {on: {token: t}}}`:                                      "numericNames",
		`{config: {parties: {010: {token: t}}}, numericNames: [010]}`:            "numericNames",
	} {
		if out, err := template(values); err == nil || !strings.Contains(out, want) {
			t.Errorf("%s: %v, want an error with %q\n%.500s", values, err, want, out)
		}
	}
	for values, want := range map[string]string{
		`config: {as4: {id: "004000001"}, defaults: {quota: 4096, skip_gaps: yes}}`: `id: "004000001"`,
		`config: {parties: {"004000002": {token: t}}}`:                              `"004000002":`,
		`config: {parties: {4711: {token: t}}, routes: [{to: "4711"}]}`:             `"4711":`,
		`{config: {parties: {"4711": {token: t}}}, numericNames: ["4711"]}`:         `"4711":`,
	} {
		if out, err := template(values); err != nil || !strings.Contains(out, want) {
			t.Errorf("%s: %v, want %s\n%.500s", values, err, want, out)
		}
	}
}

func TestNetworkPolicyOpensOnlyWhatTheValuesName(t *testing.T) {
	for example, want := range map[string][]string{
		"":     {"in partner", "out", "out 53 53"},
		"edge": {"in hop", "in partner"},
		"hub":  {"in admin", "in partner", "in partner", "out 9093", "out partner", "out 53 53"},
	} {
		var got []string
		policy := render(t, example).find("NetworkPolicy", "").Spec
		for i, rule := range slices.Concat(policy.Ingress, policy.Egress) {
			text := "out"
			if i < len(policy.Ingress) {
				if text = "in"; len(rule.From) == 0 {
					t.Errorf("%q admits everybody to %v", example, rule.Ports)
				}
			}
			for _, port := range rule.Ports {
				text += " " + port.Port
			}
			got = append(got, text)
		}
		if !slices.Equal(got, want) {
			t.Errorf("%q has the rules %q, want %q", example, got, want)
		}
	}
}

func TestChartWithItsDefaultsIsAnOpenNode(t *testing.T) {
	r, s := render(t, ""), newStage(t)
	if config := r.find("ConfigMap", "").Data["relay.yaml"]; !strings.Contains(config, "\nlisten: 127.0.0.1:") {
		t.Fatalf("an open node would refuse to start with\n%s", config)
	}
	r.start(s, testkit.NewAuthority(t))
	client := partner.New("http://"+r.port(s, 0, "partner"), "")
	s.pass(client, client, "erp", "order-1")
}

func TestChartEdgeAndInsidePassMessagesBothWays(t *testing.T) {
	edge, inside, s, authority := render(t, "edge"), render(t, "inside"), newStage(t), testkit.NewAuthority(t)
	edge.start(s, authority)
	edge.expose(s, "edge-hop", "edge.dmz.example", 0)
	inside.start(s, authority)
	acme := asParty("acme", "https://"+edge.expose(s, "edge", "edge.example", 0), authority)
	erp := asParty("erp", "http://"+inside.expose(s, "inside", "inside", 0), authority)
	s.pass(acme, erp, "erp", "order-1")
	s.pass(erp, acme, "acme", "invoice-1")
}

func TestChartOnKafkaWithTheDocumentedACLs(t *testing.T) {
	t.Parallel()
	testkit.NeedConda(t, "helm", "kubernetes-helm")
	kafka := kafkatest.Start(t, kafkatest.Options{Secure: true, Users: map[string]string{"bridge": token("password"), "hub": token("password")}})
	grantDocumentedACLs(t, kafka.Admin(t))
	start := func(t *testing.T, example string) (release, *stage) {
		r, s := render(t, example), newStage(t)
		s.addresses["kafka.example:9093"] = kafka.Addrs[0]
		r.start(s, kafka.Authority)
		return r, s
	}

	t.Run("bridge", func(t *testing.T) {
		must(t, kafka.CreateTopic(t.Context(), "invoices", 1))
		r, s := start(t, "bridge")
		shop, m := asParty("shop", "http://"+r.expose(s, "bridge", "bridge", 0), kafka.Authority), order("order-1")
		_, err := shop.Send(s.ctx, "orders", m)
		must(t, err)
		must(t, shop.AwaitDelivered(s.ctx, m.ID))

		erp := kafka.Client(t, kgo.ConsumeTopics("orders"), kgo.FetchIsolationLevel(kgo.ReadCommitted()))
		fetches := erp.PollFetches(s.ctx)
		must(t, fetches.Err())
		for _, record := range fetches.Records() {
			must(t, erp.ProduceSync(s.ctx, &kgo.Record{Topic: "invoices", Key: record.Key, Value: record.Value}).FirstErr())
		}
		s.collect(shop, "shop", m)
	})
}

// grantDocumentedACLs does what the manual's calls of kafka-acls.sh do.
func grantDocumentedACLs(t *testing.T, admin *kadm.Client) {
	for _, line := range regexp.MustCompile(`(?m)^allow (\w+) +(.*)`).FindAllStringSubmatch(read(t, "docs/deployment.md"), -1) {
		flags := pflag.NewFlagSet(line[0], pflag.ContinueOnError)
		operations, pattern := flags.StringArray("operation", nil, ""), flags.String("resource-pattern-type", "literal", "")
		topics, ids := flags.StringArray("topic", nil, ""), flags.StringArray("transactional-id", nil, "")
		must(t, flags.Parse(strings.Fields(line[2])))
		patternType, err := kmsg.ParseACLResourcePatternType(*pattern)
		must(t, err)
		for _, name := range *operations {
			operation, err := kmsg.ParseACLOperation(name)
			must(t, err)
			results, err := admin.CreateACLs(t.Context(), kadm.NewACLs().Allow("User:"+line[1]).AllowHosts().
				MaybeTopics(*topics...).MaybeTransactionalIDs(*ids...).ResourcePatternType(patternType).Operations(operation))
			must(t, err)
			for _, result := range results {
				must(t, result.Err)
			}
		}
	}
}
