package filter

import (
	"fmt"
	"strings"
	"testing"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/link"
)

func TestFilterReadsEnvelopeAndBody(t *testing.T) {
	list := "[" + strings.Repeat("0,", 999) + "0]"
	for _, c := range []struct{ filter, body, want string }{
		{`envelope.type == "order" && envelope.properties.region == "eu"`, "not JSON, and not read", "true"},
		{`"source" in envelope.cloudevent`, "", "false"},
		{`body.total > 100 && body.count == 2`, "\uFEFF" + `{"total":100.5,"count":2}`, "true"},
		{`body.id == 9007199254740993`, `{"id":9007199254740992}`, "false"},
		{`body.id == 9007199254740993`, `{"id":9007199254740993}`, "true"},
		{`body.id == 18014103211118510720u`, `{"id":18014103211118510721}`, "false"},
		{`body.id == 18014103211118510720u`, `{"id":18014103211118510720}`, "true"},
		{`has(body.rush) && body.rush`, `{}`, "false"},
		{`body.?rush.orValue(true)`, `{}`, "true"},
		{`body.exists(x, x == 1)`, list, "false"},
		{`body.rush`, `{}`, "no such key: rush"},
		{`body.rush`, `{"rush":"yes"}`, "not true or false"},
		{`body.rush`, `{"rush":true} {}`, "not JSON"},
		{`body == 1`, strings.Repeat("[", 20_000), "not JSON"},
		{`body == 1`, strings.Repeat(" ", link.MaxInline) + "1", "more than"},
		{`body.text.matches(body.pattern)`, `{"text":"a","pattern":"(a{900}|b{900})"}`, "regex"},
		{`body.contains(body)`, `"` + strings.Repeat("a", 10_000) + `"`, "over the limit"},
		{`body.matches("[ab]+c|d")`, `"` + strings.Repeat("a", 600_000) + `"`, "over the limit"},
		{`1 in body`, "[" + strings.Repeat("0,", 60_000) + "0]", "false"},
		{`body.all(x, body.all(y, x == y))`, list, "over the limit"},
	} {
		filter, err := Compile(c.filter)
		if err != nil {
			t.Fatalf("%s: %v", c.filter, err)
		}
		envelope := &hop.Envelope{Type: "order", Properties: map[string]string{"region": "eu"}}
		matches, err := filter(&link.Candidate{Envelope: envelope, Payload: link.Bytes([]byte(c.body))})
		got := fmt.Sprint(matches)
		if err != nil {
			got = strings.ReplaceAll(err.Error(), c.filter, "")
		}
		if !strings.Contains(got, c.want) || (err == nil) != (c.want == "true" || c.want == "false") {
			t.Errorf("%s on %.40s: got %s, want %s", c.filter, c.body, got, c.want)
		}
	}
}

func TestFilterThatDoesNotCompileGivesItsPosition(t *testing.T) {
	for filter, want := range map[string]string{
		"body.total >":                   "line 1, column 13",
		"true &&\n  envelope.typ == 'a'": "line 2, column 11",
		"envelope.size == 'a'":           "line 1, column 15",
		"envelope.type":                  "of type string",
		"envelope.id.matches('(')":       "line 1, column 21",
		strings.Repeat("true||", 1000):   "limit",
	} {
		if _, err := Compile(filter); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.40s: got %v, want %s", filter, err, want)
		}
	}
}
