package main

import (
	"fmt"
	"strings"
	"testing"

	"github.com/relay/relay/internal/as4test"
)

func TestPingSaysWhetherThePartnerGivesAValidReceipt(t *testing.T) {
	files := as4test.Files(t, as4test.Key("gateway"))
	config := func(own, other, url string) string {
		return writeConfig(t, fmt.Sprintf("data: data\nas4: {id: %s, keys: [{cert: %q, key: %q}]}\nparties: {%s: {as4: {id: %[4]s, certificate: %[2]q, url: %[5]q}}}",
			own, files.Cert, files.Key, other, url))
	}
	url := "http://" + startServe(t, "--config", config("west", "east", "")).ready.Listen + "/as4"
	for _, c := range []struct {
		party, config, want string
		code                int
	}{
		{"west", config("east", "west", url), "west answered with a valid receipt", 0},
		{"west", config("stranger", "west", url), "EBMS:0010", exitFailure},
		{"west", config("east", "west", url+"/other"), "404", exitFailure},
		{"west", config("east", "west", ""), "has no url", exitFailure},
		{"south", config("east", "west", url), "there is no party", exitFailure},
	} {
		var output strings.Builder
		if code := run(t.Context(), []string{"as4", "ping", c.party, "--config", c.config}, &output, &output); code != c.code || !strings.Contains(output.String(), c.want) {
			t.Errorf("exit code %d and %q, want %d and %q", code, &output, c.code, c.want)
		}
	}
}
