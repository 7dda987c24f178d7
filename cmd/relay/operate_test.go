package main

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/spf13/cobra"

	"github.com/relay/relay/internal/engine"
	"github.com/relay/relay/internal/testkit"
)

func TestOperatorFindsRetriesAndDiscardsDeadLetters(t *testing.T) {
	var mended atomic.Bool
	recipient := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if !mended.Load() {
			w.WriteHeader(http.StatusUnprocessableEntity)
		}
	}))
	defer recipient.Close()
	n := openNode(t, "routes: [{to: hook, webhook: {url: "+recipient.URL+"}, retry: {attempts: 1}}, {to: erp, mailbox: {}}]")
	send := func(code int, from, id string) output {
		t.Helper()
		return exits(t, code, "send", n.partner, "hook", saved(t, "a", "a"), "--wait=delivered", "--from", from, "--id", id)
	}
	exits(t, 0, "dead", "list", n.admin).has("no dead letters")
	const twisted = "lmx.\u202e1"
	send(exitTrouble, "acme", "1").has("has failed", "422")
	send(exitTrouble, "globex", "1")
	send(exitTrouble, "acme", twisted)
	exits(t, 0, "send", n.partner, "erp", saved(t, "a", "a"), "--id=alive")

	for _, o := range []output{
		exits(t, exitTrouble, "status", n.admin).has("3 dead letters", "mailbox/erp up 1"),
		exits(t, 0, "dead", "list", n.admin).has(`acme lmx.\u202e1 hook`, "globex 1 hook", "422"),
		exits(t, exitTrouble, "trace", n.admin, twisted).has("failed, dead", "relay stored"),
		exits(t, exitTrouble, "trace", n.admin, twisted, "--json"),
	} {
		if strings.Contains(o.stdout+o.stderr, "\u202e") {
			t.Errorf("a control reaches the terminal: %q", o.stdout+o.stderr)
		}
	}
	if got := jsonLines[engine.Detail](exits(t, 0, "dead", "list", n.admin, "--from=acme", "--json")); len(got) != 2 || got[1].ID != twisted {
		t.Errorf("got %v", got)
	}
	exits(t, exitUsage, "trace", n.admin, "1").has(`"acme" "globex"`)
	exits(t, exitFailure, "trace", n.admin, "*").has("NotFound")
	piped(t, exitUsage, nil, "dead", "discard", n.admin, "--all").has("--yes")
	exits(t, exitUsage, "dead", "discard", n.admin, "--all", "--yes", "--from=").has("--from is empty")
	exits(t, exitFailure, "dead", "discard", n.admin, "--yes", twisted, "alive").has("no dead letter", "nothing was done")
	exits(t, 0, "dead", "discard", n.admin, "--yes", "--all", "--to=erp").has("Discarded 0")
	exits(t, 0, "dead", "discard", n.admin, "--yes", twisted).has("Discarded 1")
	mended.Store(true)
	exits(t, 0, "dead", "retry", n.admin, "--all", "--json").has(`{"done":2,"refused":[]}`)
	send(0, "acme", "1").has("delivered")
	exits(t, 0, "status", n.admin, "--json").has(`"dead_letters":0`)
}

func TestStatusShowsASubscriptionThatMissesMessages(t *testing.T) {
	n := openNode(t, "subscriptions: {quota: 1KiB}")
	request, err := http.NewRequest(http.MethodPut, n.url+"/v1/subscriptions/all", strings.NewReader(`{"recipient":"erp","consumer":{"mailbox":"audit"}}`))
	succeed(t, err)
	response, err := http.DefaultClient.Do(request)
	succeed(t, err)
	succeed(t, response.Body.Close())
	exits(t, 0, "status", n.admin, "--json").has(`"inactive_subscriptions":[]`)
	file := saved(t, "a", strings.Repeat("a", 2000))
	exits(t, 0, "send", n.partner, "erp", file, file, "--id-from=random")
	exits(t, exitTrouble, "status", n.admin).has("anonymous/all full 1 1", "anonymous/all is full")
	if full := n.metric(t, `relay_subscriptions{state="full"}`); full != 1 {
		t.Errorf("the metrics count %v full subscriptions", full)
	}
}

func TestReplayWithAKeyRepeatsNothing(t *testing.T) {
	n, inbox := openNode(t, ""), t.TempDir()
	exits(t, 0, "send", n.partner, "erp", saved(t, "a", "a"), saved(t, "b", "b"), "--id-from=name")
	exits(t, exitFailure, "replay", n.admin, "a").has("Conflict", "Replayed 0")
	exits(t, 0, "pull", n.partner, "erp", t.TempDir())
	exits(t, 0, "replay", n.admin, "--to=erp", "--since=2h", "--until=1h").has("Replayed 0")
	exits(t, 0, "replay", n.admin, "--to=erp", "--since=1h", "--key=k").has("Replayed 2")
	exits(t, 0, "replay", n.admin, "--to=erp", "--since=2000-01-01 00:00:00+01:00", "--key=k")
	exits(t, 0, "replay", n.admin, "b").has("Replayed 1")
	exits(t, 0, "pull", n.partner, "erp", inbox)
	if got := emptied(t, inbox); !slices.Equal(got, []string{"a", "b", "b"}) {
		t.Errorf("got %q", got)
	}
}

func TestReplayOfManyIDsKeepsTheirGroupsOrder(t *testing.T) {
	n := openNode(t, "")
	post := func(path, body string) (l lease) {
		response, err := http.Post(n.url+path, "application/json", strings.NewReader(body))
		succeed(t, err)
		defer response.Body.Close()
		succeed(t, json.NewDecoder(response.Body).Decode(&l))
		return l
	}
	var ids []string
	var batch strings.Builder
	for i := range bulkSize + 1 {
		ids = append(ids, fmt.Sprint("m", i))
		fmt.Fprintf(&batch, `{"to":"erp","group":"g","id":%q}`+"\n", ids[i])
	}
	post("/v1/batch", batch.String())
	post("/v1/mailboxes/erp/ack", `{"lease":"`+post("/v1/mailboxes/erp/pull?max=1000", "").ID+`"}`)

	// A search lists ids in the order of the alphabet.
	exits(t, 0, append([]string{"replay", n.admin, "--from=anonymous"}, slices.Sorted(slices.Values(ids))...)...).has("Replayed 501")
	for i, m := range post("/v1/mailboxes/erp/pull?max=1000", "").Messages {
		if m.Original != ids[i] {
			t.Fatalf("the replay of %s came in the place of %s", m.Original, ids[i])
		}
	}
}

func TestPartyAddedToAFirstConfigurationWorksAfterAReload(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "etc")
	config := filepath.Join(dir, configName)
	exits(t, 0, "init", dir, "--node=007")
	exits(t, exitFailure, "init", dir).has("already exists")
	exits(t, 0, "check", "--strict", config)
	p := startServe(t, "--config", config)
	partner, admin := "--url=http://"+p.ready.Listen, "--admin=http://"+p.ready.AdminListen
	for _, name := range []string{"acme", "ACME", "con", "007", "null", "Müller & Söhne: ${HOME} #1"} {
		added := jsonLines[map[string]string](exits(t, 0, "party", "add", name, "--may-send-to=erp, ${x}", "--may-read=${x}", "-c", config, admin, "--reload", "--json"))[0]
		if info, err := os.Stat(added["token_file"]); err != nil || info.Mode().Perm() != 0o600 {
			t.Errorf("the token file is %v, %v", info, err)
		}
		exits(t, 0, "send", partner, "${x}", config, "--token-file", added["token_file"], "--from", name)
	}
	exits(t, exitFailure, "party", "add", "acme", "-c", config).has("already has")
	exits(t, exitFailure, "party", "add", "../up", "-c", config).has("cannot be a name")
	exits(t, 0, "status", admin, "-c", config).has("Node 007", "up 6")

	bare := writeConfig(t, "listen: 0.0.0.0:1")
	exits(t, exitFailure, "party", "add", "acme", "-c", bare).has(`include: ["parties.d/*.yaml"]`)
	if left, _ := os.ReadDir(filepath.Join(filepath.Dir(bare), partiesName)); len(left) > 0 {
		t.Errorf("left behind: %v", left)
	}
}

func TestWrongCommandLinesExitWithTwo(t *testing.T) {
	nobody := "http://" + testkit.Address(t)
	t.Setenv("RELAY_URL", nobody)
	t.Setenv("RELAY_ADMIN_URL", nobody)
	for line, want := range map[string]string{
		"send":                                "name the recipient",
		"send erp a b --id=1":                 "for one file",
		"send erp a --wait=soon":              "one of stored",
		"send erp a --sequence=1":             "needs a group",
		"send erp a --property=a":             "NAME=VALUE",
		"send erp a --url=localhost:1":        "must be a URL",
		"send erp a --token=a --token-file=b": "token-file",
		"send erp a --ca=ca.pem":              "https://",
		"pull erp":                            "a mailbox and a folder",
		"pull erp in --max=0":                 "at least 1",
		"dead lsit":                           "unknown command",
		"dead retry":                          "ids or --all",
		"replay --to=erp":                     "since",
		"replay --to=erp --since=2030-01-31":  "with its zone",
		"init --node=a/b":                     "is not a name",
		"completion tcsh":                     "unknown command",
	} {
		exits(t, exitUsage, strings.Fields(line)...).has(want)
	}
	exits(t, exitAgain, "status").has("Is the node running?")
}

func TestEveryCommandHasExamplesThatParse(t *testing.T) {
	var visit func(command *cobra.Command)
	visit = func(command *cobra.Command) {
		if !strings.Contains(command.Example, command.CommandPath()) {
			t.Errorf("%s has no example", command.CommandPath())
		}
		for line := range strings.Lines(command.Example) {
			_, line, _ = strings.Cut(line, "relay ")
			words := strings.Fields(strings.FieldsFunc(line, func(r rune) bool { return strings.ContainsRune("|>)#", r) })[0])
			found, rest, err := newRoot(os.Stdout, os.Stderr).Find(words)
			if err == nil {
				err = found.ParseFlags(rest)
			}
			if err != nil || found.ValidateArgs(found.Flags().Args()) != nil || found.ValidateFlagGroups() != nil {
				t.Errorf("%q does not parse: %v", words, err)
			}
		}
		for _, sub := range command.Commands() {
			visit(sub)
		}
	}
	visit(newRoot(os.Stdout, os.Stderr))
	exits(t, 0, "completion", "bash").has("__start_relay")
	exits(t, 0, "__complete", "send", "--wait", "").has("delivered")
	exits(t, 0, "version", "--json").has(`"go":"go1.`)
}

func TestOthersTextStaysText(t *testing.T) {
	const text = "a\x1b[2J\u009b\r\n\t\u202e\u2066\u2028\U000e0001 é請"
	if got, want := inert(text+"\xff"), `a\x1b[2J\u009b\r\n\t\u202e\u2066\u2028\U000e0001 é請\xff`; got != want {
		t.Errorf("got %s", got)
	}
	var line strings.Builder
	var back string
	succeed(t, printJSON(&line, text))
	succeed(t, json.Unmarshal([]byte(line.String()), &back))
	if printed := strings.TrimSpace(line.String()); back != text || inert(printed) != printed {
		t.Errorf("got %q", printed)
	}
}
