package api

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/engine"
	"github.com/relay/relay/internal/link"
	"github.com/relay/relay/internal/memory"
)

func gzipped(t *testing.T, text string) string {
	var out bytes.Buffer
	w := gzip.NewWriter(&out)
	_, err := w.Write([]byte(text))
	must(t, err)
	must(t, w.Close())
	return out.String()
}

func wide(t *testing.T, order unicode.Endianness, mark unicode.BOMPolicy, text string) string {
	encoded, err := unicode.UTF16(order, mark).NewEncoder().String(text)
	must(t, err)
	return encoded
}

func TestBatchIsReadHoweverItWasSaved(t *testing.T) {
	c := openNode(t)
	messages := []string{
		`{"to":"erp","group":"g","body":"Zo\u00eb 😀\n"}`,
		`{"to":"erp","group":"g","body":{ "b":1.50, "a":"\u00e9" }}`,
		`{"to":"erp","group":"g","id":null,"body":null,"body_base64":"AP8="}`,
		`{"to":"erp","group":"g","body":12345678901234567890}`,
		`{"to":"erp","group":"g"}`,
	}
	want := []string{"Zoë 😀\n", `{ "b":1.50, "a":"\u00e9" }`, "\x00\xff", "12345678901234567890", ""}
	lines := strings.Join(messages, "\r\n")
	for _, text := range []string{
		strings.Join(messages, "\n"),
		"\uFEFF\r\n" + strings.Join(messages, "\r\n \r\n") + "\r\n\r\n",
		strings.Join(messages, "\n\uFEFF"),
		"\uFEFF [\r\n" + strings.Join(messages, " ,\r\n") + "\r\n]\r\n",
		wide(t, unicode.LittleEndian, unicode.UseBOM, lines),
		wide(t, unicode.BigEndian, unicode.UseBOM, lines),
	} {
		equal(t, len(c.post("/v1/batch", text).receipts()), len(want))
		equal(t, bodies(c.drain("erp")), want)
	}
	zipped := gzipped(t, lines)
	c.post("/v1/batch", zipped, "Content-Encoding: GZIP", "Content-Digest: "+digestOf(zipped).String()).receipts()
	equal(t, bodies(c.drain("erp")), want)
}

func TestBatchLineCarriesItsEnvelope(t *testing.T) {
	c := openNode(t)
	large := strings.Repeat("x", link.MaxInline+1)
	c.post("/v1/batch", `{"to":"erp","id":4711,"group":"g","sequence":1,"last":true,"conversation":"c","in_reply_to":"q",
		"type":"t","idempotent":true,"properties":{"Colour":"red"},"body":[1]}
		{"to":"crm","body":"`+large+`"}`).receipts()
	equal(t, c.drain("erp")[0].Envelope, hop.Envelope{
		ID: "4711", From: Anonymous, To: "erp", Group: "g", Sequence: 1, Last: true, Conversation: "c", InReplyTo: "q", Type: "t",
		Idempotent: true, Properties: map[string]string{"colour": "red"}, ContentType: "application/json", Size: 3, Digest: digestOf("[1]"),
	})
	equal(t, digestOf(c.get(c.pull("crm", "").Messages[0].BodyURL).body), digestOf(large))
}

func TestBatchWithOneBadLineNamesItAndStoresNothing(t *testing.T) {
	c := start(t, withParties(nil)).as("acme")
	const good = `{"to":"erp","id":"good","body":"x"}`
	for _, bad := range []struct {
		line   string
		status int
		code   hop.Code
		cause  string
	}{
		{`{"to":"erp","body":"x"`, 400, hop.InvalidRequest, "malformed"},
		{`hello`, 400, hop.InvalidRequest, "a message was expected"},
		{`{"to":"erp","grup":"g"}`, 400, hop.InvalidRequest, `"grup" is not known`},
		{`{"to":"erp","to":"globex"}`, 400, hop.InvalidRequest, `"to" is given twice`},
		{`{"to":"erp","id":{}}`, 400, hop.InvalidRequest, `"id" must be a string`},
		{`{"to":"erp","last":"yes"}`, 400, hop.InvalidRequest, "true or false"},
		{`{"to":"erp","group":"g","sequence":1.5}`, 400, hop.InvalidRequest, "whole number"},
		{"{\"to\":\"erp\",\"body\":\"Zo\xeb\"}", 400, hop.InvalidRequest, "UTF-8"},
		{`{"to":"erp","body":"\ud800 alone"}`, 400, hop.InvalidRequest, "surrogate"},
		{`{"to":"erp","body_base64":"!"}`, 400, hop.InvalidRequest, "base64"},
		{`{"to":"erp","body":"a","body_base64":"YQ=="}`, 400, hop.InvalidRequest, "not both"},
		{`{"body":"x"}`, 400, hop.InvalidEnvelope, `"to"`},
		{`{"to":"erp","sequence":1}`, 400, hop.InvalidEnvelope, "group"},
		{`{"to":"erp","from":"globex"}`, 403, hop.Forbidden, "globex"},
		{`{"to":"nobody"}`, 404, hop.UnknownRecipient, "nobody"},
		{`{"to":"erp","id":"good","body":"y"}`, 422, hop.IDConflict, "payload"},
	} {
		for _, text := range []string{good + "\r\n\r\n" + bad.line + "\r\n" + good, "[\n" + good + ",\n" + bad.line + ",\n" + good + "]"} {
			p := c.post("/v1/batch", text).refused(bad.status, bad.code, bad.cause)
			if p.place != (place{3, 2}) || !strings.HasPrefix(p.Detail, "line 3") {
				t.Errorf("%s: got %+v", bad.line, p)
			}
		}
	}
	c.storedNothing()
}

func TestBadBatchIsRefusedWhole(t *testing.T) {
	c := openNode(t)
	const good = `{"to":"erp"}`
	marked := wide(t, unicode.LittleEndian, unicode.UseBOM, good)
	for text, cause := range map[string]string{
		"":                      "no message",
		"[" + good + ",]":       "no comma",
		"[]":                    "no message",
		"[" + good:              "cut off",
		"[" + good + ",":        "cut off",
		good + `{"to":"e`:       "cut off",
		"[" + good + good + "]": "comma",
		"[" + good + "]" + good: "more follows",
		gzipped(t, good):        "gzip",
		marked[:len(marked)-1]:  "UTF-16",
		wide(t, unicode.LittleEndian, unicode.IgnoreBOM, good): "UTF-16",
	} {
		c.post("/v1/batch", text).refused(400, hop.InvalidRequest, cause)
	}
	c.post("/v1/batch", good, "Relay-Group: g").refused(400, hop.InvalidRequest, "Relay-Group")
	c.post("/v1/batch?group=g", good).refused(400, hop.InvalidRequest, "query")
	c.post("/v1/batch", good, "Relay-Wait: reply").refused(400, hop.InvalidRequest, "reply")
	c.post("/v1/batch", good, "Content-Encoding: gzip").refused(400, hop.InvalidRequest, "gzip")
	c.post("/v1/batch", good, "Content-Digest: "+digestOf("").String()).refused(400, hop.DigestMismatch, "")
	c.post("/v1/batch", strings.Repeat(good, maxBatchMessages+1)).refused(413, hop.TooLarge, "10000 messages")
	c.post("/v1/batch", gzipped(t, good+strings.Repeat(" ", maxBatchBytes)), "Content-Encoding: gzip").refused(413, hop.TooLarge, "unzipped")
	c.storedNothing()
}

func TestBatchKeyStandsInForMissingIDs(t *testing.T) {
	c := openNode(t)
	const text = `{"to":"erp","body":"a"} {"to":"erp","id":"own"} {"to":"erp","group":"g","sequence":1} {"to":"erp","body":"a"}`
	for _, duplicate := range []bool{false, true} {
		var ids []string
		for _, receipt := range c.post("/v1/batch", text, `Idempotency-Key: "night"`).receipts() {
			ids = append(ids, receipt.ID)
			equal(t, receipt.Duplicate, duplicate)
		}
		equal(t, ids, []string{"night:1", "own", "erp:g:1", "night:4"})
	}
	c.post("/v1/batch", `{"to":"erp","body":"b"}`, "Idempotency-Key: night").refused(422, hop.IDConflict, "line 1")
	equal(t, len(c.drain("erp")), 4)
}

func TestAgreementExtractsFromBatchLinesToo(t *testing.T) {
	c := start(t, withParties(func(terms *engine.Terms) { terms.Extract.ID = "/id" })).as("acme")
	equal(t, c.post("/v1/batch", `{"to":"erp","body":{"id":7}}`, "Idempotency-Key: k").receipts()[0].ID, "7")
}

func TestStalledBatchesKeepOnlyTheirOwnPartyWaiting(t *testing.T) {
	c := start(t, withParties(nil))
	one := `{"to":"erp","body":"` + strings.Repeat("x", memory.Small) + `"}`
	var stalled wire
	for range memory.Share / maxBatchBytes {
		stalled = c.as("acme").dial("POST /v1/batch", "Expect: 100-continue", fmt.Sprint("Content-Length: ", maxBatchBytes))
		equal(t, stalled.answer().status, http.StatusContinue)
	}
	waiting := c.as("acme").later("/v1/batch", one)
	c.as("globex").post("/v1/batch", one).receipts()
	c.as("acme").storedNothing()
	equal(t, len(waiting), 0)
	must(t, stalled.Close())
	(<-waiting).receipts()
}

func TestLongAnswerToABatchIsWhole(t *testing.T) {
	const count = 1000
	w := httptest.NewRecorder()
	r := httptest.NewRequestWithContext(t.Context(), http.MethodPost, "http://localhost/v1/batch", strings.NewReader(strings.Repeat(`{"to":"erp"}`, count)))
	r.Header.Set("Idempotency-Key", strings.Repeat("<", 1000))
	r.RemoteAddr = "127.0.0.1:1"
	Partner(partnerOptions(t, engine.Config{})).ServeHTTP(w, r)
	var answer struct{ Receipts []hop.Receipt }
	must(t, json.Unmarshal(w.Body.Bytes(), &answer))
	equal(t, len(answer.Receipts), count)
}
