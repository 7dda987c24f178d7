package envelope

import (
	"bufio"
	"bytes"
	"net/http"
	"net/textproto"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/link"
)

const validParent = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"

func parse(t *testing.T, lines string) http.Header {
	t.Helper()
	h, err := textproto.NewReader(bufio.NewReader(strings.NewReader(lines + "\r\n\r\n"))).ReadMIMEHeader()
	if err != nil {
		t.Fatal(err)
	}
	return http.Header(h)
}

func TestEnvelopeSurvivesTheWire(t *testing.T) {
	sent := hop.Envelope{
		ID: `"Zoë" 100%/1`, From: "acme", Group: "注文 7", Sequence: 3, Last: true, Conversation: "c", InReplyTo: "q",
		Type: "invoice", ContentType: "text/xml; charset=ISO-8859-1", ContentEncoding: "gzip",
		Expires:     time.Date(2030, 1, 2, 3, 4, 5, 6, time.UTC),
		Properties:  map[string]string{"a_b.c-d": "é", "empty": ""},
		CloudEvent:  map[string]string{"specversion": "1.0", "id": `"1"`, "source": "/a%20b", "type": "t", "subject": " Euro € 😀"},
		TraceParent: validParent, TraceState: "a=b",
	}
	whole := sent
	whole.To, whole.Idempotent, whole.ReplyWanted, whole.Derived, whole.Original = "erp", true, true, hop.Replay, "o"
	h := http.Header{}
	Write(h, &whole)
	if got := h.Get("ce-subject"); got != "%20Euro%20%E2%82%AC%20%F0%9F%98%80" {
		t.Errorf("ce-subject is %s", got)
	}
	var wire bytes.Buffer
	if err := h.Write(&wire); err != nil {
		t.Fatal(err)
	}
	got, err := Read(parse(t, wire.String()))
	if err != nil || !reflect.DeepEqual(got.Envelope, sent) || !*got.AskedIdempotent {
		t.Errorf("got %+v, %v\nwant %+v", got, err, sent)
	}
}

func TestKeyIsTheSameQuotedOrBare(t *testing.T) {
	for written, want := range map[string]string{`a-1`: "a-1", `"a-1"`: "a-1", `"a\"b\\"`: `a"b\`, `a"b`: `a"b`} {
		if got, err := Key(parse(t, "idempotency-key: "+written)); got != want || err != nil {
			t.Errorf("%s: got %q, %v", written, got, err)
		}
	}
}

func TestBadHeadersAreRefusedByName(t *testing.T) {
	const event = "ce-specversion: 1.0\nce-id: 1\nce-source: /s\nce-type: t\n"
	for lines, want := range map[string]string{
		`Idempotency-Key: "open`:                 "Idempotency-Key",
		`Idempotency-Key: "a", "b"`:              "Idempotency-Key",
		`Idempotency-Key: ""`:                    "empty",
		"Idempotency-Key: a\nIdempotency-Key: b": "more than once",
		"Relay-Grup: g":                          "Relay-Grup",
		"Relay-Sequence: 0":                      "Relay-Sequence",
		"Relay-Sequence: 9223372036854775808":    "Relay-Sequence",
		"Relay-Idempotent: maybe":                "Relay-Idempotent",
		"Relay-Expires: 1900000000":              "Relay-Expires",
		"Relay-Expires: 2030-01-01T00:00:00":     "zone",
		"ce-specversion: 1.0\nce-id: 1":          "ce-source",
		event + "ce-subject: %C0%A0":             "UTF-8",
		event + "ce-datacontenttype: a/b":        "Content-Type",
	} {
		if _, err := Read(parse(t, lines)); hop.CodeOf(err) == "" || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v; want %q", lines, err, want)
		}
	}
}

func TestExpiresTakesTimesInAnyLetterCase(t *testing.T) {
	want := time.Date(2030, 1, 31, 12, 0, 0, 0, time.UTC)
	for _, text := range []string{"2030-01-31T12:00:00Z", "2030-01-31t13:00:00+01:00", "thu, 31 jan 2030 12:00:00 gmt"} {
		if got, err := ParseExpires(Expires, text); !got.Equal(want) {
			t.Errorf("%s: got %v, %v", text, got, err)
		}
	}
}

func TestInvalidTraceContextIsDropped(t *testing.T) {
	for _, parent := range []string{
		"junk", "ff" + validParent[2:], strings.ToUpper(validParent), validParent + "-more",
		"00-00000000000000000000000000000000-b7ad6b7169203331-01",
	} {
		if got, state := Trace(parse(t, "tracestate: a=b\ntraceparent: "+parent)); got != "" || state != "" {
			t.Errorf("%s: got %q, %q", parent, got, state)
		}
	}
}

func TestDifferentEventsNeverShareAnID(t *testing.T) {
	ids := map[string]bool{EventID("a b", "c"): true, EventID("a", "b c"): true, EventID("a%20b", "c"): true}
	if len(ids) != 3 {
		t.Errorf("got %v", ids)
	}
}

func TestContentDigestIsChecked(t *testing.T) {
	const (
		short = "sha-256=:X48E9qOokqqrvdts8nOJRJN3OWDUoyWxBf7kbu9DBPE=:"
		long  = "sha-512=:WZDPaVn/7XgHaAy8pmojAkGWoRx2UFChF41A2svX+TaPm+AbwAgBWnrIiYllu7BNNyealdVLvRwEmTHWXvJwew==:"
	)
	for field, want := range map[string]hop.Code{
		short:                                  "",
		long:                                   "",
		"md5=:AAAA:, SHA" + short[3:] + ";a=1": "",
		strings.Replace(short, "X4", "Y4", 1):  hop.DigestMismatch,
		short + "," + "sha-512=:X" + long[10:]: hop.DigestMismatch,
		"sha-512" + short[7:]:                  hop.InvalidRequest,
		strings.ReplaceAll(short, ":", ""):     hop.InvalidRequest,
	} {
		digests, err := ReadDigests(http.Header{ContentDigest: {field}})
		if err == nil {
			err = digests.Verify(link.Bytes([]byte(`{"hello": "world"}`)))
		}
		if hop.CodeOf(err) != want {
			t.Errorf("%s: got %v; want %q", field, err, want)
		}
	}
}
