package api

import (
	"fmt"
	"net/http"
	"runtime"
	"strings"
	"testing"

	"github.com/relay/relay/hop"
)

// allocated is how many bytes work allocates, which grows with its time and does not depend on the machine.
func allocated(work func()) int {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	work()
	runtime.ReadMemStats(&after)
	return int(after.TotalAlloc - before.TotalAlloc)
}

// names returns the members of a JSON object.
func names(count int) string {
	members := make([]string, count)
	for i := range members {
		members[i] = fmt.Sprintf(`"p%d":""`, i)
	}
	return strings.Join(members, ",")
}

func TestTooManyEntriesAreRefusedBeforeAllAreRead(t *testing.T) {
	c, million := openNode(t), names(1_000_000)
	for _, r := range []struct {
		path, body string
		status     int
		code       hop.Code
		cause      string
	}{
		{"/v1/batch", `{"to":"erp","properties":{` + million + `}}`, 400, hop.InvalidEnvelope, `line 1 (message 1): "properties" has too many names; the limit is 64`},
		{"/v1/batch", `{"to":"erp","cloudevent":{` + million + `}}`, 400, hop.InvalidEnvelope, `"cloudevent" has too many names`},
		{"/v1/mailboxes/erp/ack", `{"lease":"a","refuse":[` + strings.Repeat("{},", 1_000_000) + `{}]}`, 413, hop.TooLarge, "more entries"},
	} {
		var a answer
		bytes := allocated(func() { a = c.post(r.path, r.body) })
		if bytes > 4*len(r.body) {
			t.Errorf("%.40s: refusing %d bytes took %d", r.body, len(r.body), bytes)
		}
		a.refused(r.status, r.code, r.cause)
	}
	c.storedNothing()
}

func TestBatchLineTakesAsManyPropertiesAsAnEnvelope(t *testing.T) {
	c := openNode(t)
	equal(t, c.post("/v1/batch", `{"to":"erp","cloudevent":null,"properties":{`+names(64)+`}}`).status, http.StatusAccepted)
	equal(t, len(c.drain("erp")[0].Properties), 64)
	c.post("/v1/batch", `{"to":"erp","properties":{`+names(65)+`}}`).refused(400, hop.InvalidEnvelope, "the limit is 64")
}
