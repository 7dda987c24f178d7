package main

import (
	"os"
	"path/filepath"
	"slices"
	"testing"
)

// withParties makes a first configuration, and returns its path.
func withParties(t *testing.T, names ...string) string {
	dir := t.TempDir()
	exits(t, 0, "init", dir)
	for _, name := range names {
		exits(t, 0, "party", "add", name, "--may-send-to=*", "-c", filepath.Join(dir, configName))
	}
	return filepath.Join(dir, configName)
}

func partyFile(config, name string) string {
	return filepath.Join(filepath.Dir(config), partiesName, name)
}

func wantPartyFiles(t *testing.T, config string, want ...string) {
	t.Helper()
	entries, err := os.ReadDir(partyFile(config, ""))
	succeed(t, err)
	var got []string
	for _, entry := range entries {
		got = append(got, entry.Name())
	}
	if !slices.Equal(got, want) {
		t.Errorf("the folder holds %q, want %q", got, want)
	}
}

func TestRemovedPartyLosesItsFilesAndWithAReloadItsToken(t *testing.T) {
	config := withParties(t, "acme", "erp", "Müller & Söhne")
	token, err := os.ReadFile(partyFile(config, "erp.token"))
	succeed(t, err)
	p := startServe(t, "--config", config)
	partner, admin := "--url=http://"+p.ready.Listen, "--admin=http://"+p.ready.AdminListen
	exits(t, 0, "pull", "erp", t.TempDir(), partner, "--token", string(token))

	exits(t, 0, "party", "remove", "Müller & Söhne", "-c", config).has("become dead letters", "subscriptions end", "next reload")
	exits(t, 0, "party", "remove", "erp", "-c", config, admin, "--reload", "--json").has(`"party":"erp"`, "erp.token", "has reloaded")
	wantPartyFiles(t, config, "acme.token", "acme.yaml")
	exits(t, exitFailure, "pull", "erp", t.TempDir(), partner, "--token", string(token)).has("not known")
	exits(t, 0, "check", "--strict", config).has("1 party")
}

func TestPartyRemoveTakesNothingThatTheRestNeeds(t *testing.T) {
	config := withParties(t, "acme")
	remove := func(code int, name string) output { return exits(t, code, "party", "remove", name, "-c", config) }
	save := func(name, text string) { succeed(t, os.WriteFile(partyFile(config, name), []byte(text), 0o600)) }
	remove(exitFailure, "acme").has("is the last party", "open: true")
	remove(exitFailure, "nobody").has(`has no party "nobody"`)

	save("both.yaml", "parties: {a: {}, b: {}}")
	remove(exitFailure, "a").has("both.yaml", "by hand")
	save("by-hand.yaml", "parties: {c: {}}")
	remove(0, "c").has("by-hand.yaml")

	save("hook.yaml", "routes: [{to: acme, webhook: {url: 'https://acme.example', headers: {X-Key: '${file:acme.token}'}}}]")
	remove(exitFailure, "acme").has("nothing was removed", "acme.token")
	wantPartyFiles(t, config, "acme.token", "acme.yaml", "both.yaml", "hook.yaml")
}

func TestPartyThatTakesARemovedOnesNameBeforeAnyReloadGetsNoneOfItsMessages(t *testing.T) {
	config := withParties(t, "acme", "erp")
	p := startServe(t, "--config", config)
	partner, admin := "--url=http://"+p.ready.Listen, "--admin=http://"+p.ready.AdminListen
	for _, id := range []string{"first", "second"} {
		exits(t, 0, "send", "erp", saved(t, id, id), "--id="+id, partner, "--token-file", partyFile(config, "acme.token"))
		exits(t, 0, "party", "remove", "erp", "-c", config)
		exits(t, 0, "party", "add", "erp", "-c", config, admin, "--reload")
		exits(t, 0, "pull", "erp", t.TempDir(), partner, "--token-file", partyFile(config, "erp.token")).has("Pulled 0")
		exits(t, 0, "dead", "list", "-c", config, admin).has(id)
	}
}

func TestRestoreGivesAnAddedPartyNothingOfOneThatWasRemovedByHand(t *testing.T) {
	config := withParties(t, "acme", "erp")
	p := startServe(t, "--config", config)
	backup, data := filepath.Join(t.TempDir(), "backup"), filepath.Join(t.TempDir(), "data")
	sender := "--token-file=" + partyFile(config, "erp.token")
	exits(t, 0, "send", "acme", saved(t, "order", "order"), "--id=order", "--url=http://"+p.ready.Listen, sender)
	exits(t, 0, "backup", backup, "-c", config, "--admin=http://"+p.ready.AdminListen)
	succeed(t, os.Remove(partyFile(config, "acme.yaml")))
	succeed(t, os.Remove(partyFile(config, "acme.token")))
	exits(t, 0, "party", "add", "acme", "-c", config)

	exits(t, 0, "restore", backup, "--data", data)
	p = startServe(t, "--config", config, "--data", data)
	exits(t, 0, "dead", "list", "-c", config, "--admin=http://"+p.ready.AdminListen).has("order", "UnknownRecipient")
}

func TestFirstPartiesOfAnOpenNodeKeepTheirMailboxes(t *testing.T) {
	config := withParties(t)
	p := startServe(t, "--config", config)
	partner := "--url=http://" + p.ready.Listen
	exits(t, 0, "send", "erp", saved(t, "order", "order"), partner)
	exits(t, 0, "party", "add", "erp", "-c", config, "--admin=http://"+p.ready.AdminListen, "--reload")
	exits(t, 0, "pull", "erp", t.TempDir(), partner, "--token-file", partyFile(config, "erp.token")).has("Pulled 1")
}
