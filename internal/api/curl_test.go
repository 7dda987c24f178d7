//go:build real

package api

import (
	"net/http"
	"os/exec"
	"strings"
	"testing"

	"github.com/relay/relay/internal/testkit"
)

func TestPlainCurlWorks(t *testing.T) {
	testkit.Need(t, "curl", "curl")
	c := openNode(t)
	// Above 1 MiB curl sends Expect: 100-continue.
	for _, payload := range []string{"id=1&group=%zz\r\n", "", strings.Repeat("x", 2<<20)} {
		curl := exec.CommandContext(t.Context(), "curl", "-q", "-sS", "--noproxy", "*", "--data-binary", "@-", c.server.URL+"/v1/to/erp")
		curl.Stdin = strings.NewReader(payload)
		out, err := curl.Output()
		must(t, err)
		receipt := answer{t: t, status: http.StatusAccepted, body: string(out)}.receipt()
		got := c.drain("erp")
		if len(got) != 1 || got[0].ID != receipt.ID || got[0].From != Anonymous || got[0].Digest != digestOf(payload) {
			t.Errorf("%.20q: got %s and %d messages", payload, out, len(got))
		}
	}
}
