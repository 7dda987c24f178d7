package as4_test

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"net/http"
	"slices"
	"testing"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/as4/ebms"
)

const related = "multipart/related; boundary=B"

// sentAs returns the user message that a partner gets for a body with headers.
func sentAs(t *testing.T, body string, headers ...string) (u *ebms.UserMessage) {
	run(t, func(t *testing.T, w world) {
		west := w.standIn("west", func(_ int, request wire) wire { return receiptFor(t, request.open(t, "east"), signedBy("west")) })
		erp := w.east(setup{}).As("erp")
		erp.Call(http.MethodPost, "/v1/to/west", body, append(headers, "Relay-Wait", "delivered")...)
		u = west.seen()[0].open(t, "east").User
	})
	return u
}

func TestPartsKeepTheirIDsHeadersAndRoot(t *testing.T) {
	u := sentAs(t, "This is a message in MIME format.\r\n"+
		"--B\r\nContent-Id: <http://tempuri.org/1/638>\r\nContent-Location: scan.pdf\r\nContent-Length: 3\r\n\r\nPDF\r\n"+
		"--B\r\nContent-Id: <a+b %41#é>\r\n\r\nodd\r\n"+
		"--B\r\nContent-Id: <root@x>\r\n\r\n<doc/>\r\n--B--\r\nThe end.\r\n", "Content-Type", related+`; start="<root@x>"`)
	var ids []string
	for _, p := range u.Parts {
		ids = append(ids, p.ContentID)
	}
	if !slices.Equal(ids, []string{"root@x", "http://tempuri.org/1/638", "a+b %41#é"}) {
		t.Errorf("the parts are %q", ids)
	}
	if got := u.Parts[1].Properties; !slices.Equal(got, []ebms.Property{{Name: "Content-Location", Value: "scan.pdf"}}) {
		t.Errorf("the scan has the properties %v", got)
	}
	if id := sentAs(t, "x", "Relay-Property-As4-Content-Id", "urn:uuid:1").Parts[0].ContentID; id != "urn:uuid:1" {
		t.Errorf("the only part is %q", id)
	}
}

func TestCloudEventKeepsItsAttributes(t *testing.T) {
	u := sentAs(t, "{}", "Ce-Specversion", "1.0", "Ce-Id", "1", "Ce-Source", "/s", "Ce-Type", "t", "Ce-Subject", "tea")
	if u.Property("ce-subject") != "tea" || u.Property("ce-source") != "/s" {
		t.Errorf("the properties are %v", u.Properties)
	}
}

func TestPayloadThatWouldArriveChangedFails(t *testing.T) {
	for name, c := range map[string]struct{ parameters, body, text string }{
		"encoded part":       {"", "--B\r\nContent-Encoding: gzip\r\n\r\nx\r\n--B--\r\n", "content encoding"},
		"no part":            {"", "the whole order\r\n--B--\r\n", "no part"},
		"late part":          {"", "--B\r\n\r\none\r\n--B--\r\n--B\r\n\r\ntwo\r\n--B--\r\n", "after its closing boundary"},
		"cut in headers":     {"", "--B\r\n\r\none\r\n--B\r\nContent-Id: <a>\r\n", "cut off"},
		"cut before headers": {"", "--B\r\n\r\none\r\n--B\r\n", "cut off"},
		"no root":            {`; start="<b>"`, "--B\r\nContent-Id: <a>\r\n\r\nx\r\n--B--\r\n", "start"},
		"one id twice":       {"", "--B\r\nContent-Id: <a:1>\r\n\r\nx\r\n--B\r\nContent-Id: <a:1>\r\n\r\ny\r\n--B--\r\n", "twice"},
	} {
		t.Run(name, func(t *testing.T) {
			run(t, func(t *testing.T, w world) {
				w.west(setup{agreement: "deliver_to: shop"})
				erp := w.east(setup{}).As("erp")
				erp.Try(http.MethodPost, "/v1/to/west?id=1", c.body, "Content-Type", related+c.parameters, "Relay-Wait", "delivered")
				wantInTrail(t, erp.Status("1"), hop.ConversionFailed, c.text)
			})
		})
	}
}

func TestPartPropertiesCannotChangeThePayloadOrItsType(t *testing.T) {
	const properties = `[{"name":"CompressionType","value":"application/gzip"},{"name":"MimeType","value":"text/html"},` +
		`{"name":"CharacterSet","value":"utf-16"},{"name":"compressiontype ","value":"application/gzip"},{"name":"Kind","value":"main"}]`
	for _, compress := range []string{"true", "false"} {
		run(t, func(t *testing.T, w world) {
			shop := w.west(setup{agreement: "deliver_to: shop"}).As("shop")
			erp := w.east(setup{agreement: "compress: " + compress}).As("erp")
			var zipped bytes.Buffer
			zipper := gzip.NewWriter(&zipped)
			_, _ = zipper.Write([]byte("tea"))
			w.check(zipper.Close())
			for id, c := range map[string]struct{ sent, want string }{
				"whole":      {"application/gzip; charset=utf-8", "application/gzip; charset=utf-8"},
				"no charset": {"application/gzip", "application/gzip; charset=utf-16"},
				"no type":    {"", "text/html; charset=utf-16"},
			} {
				line, err := json.Marshal(map[string]any{
					"to": "west", "id": id, "content_type": c.sent, "body_base64": zipped.Bytes(), "properties": map[string]string{"as4-part-properties": properties},
				})
				w.check(err)
				erp.Call(http.MethodPost, "/v1/batch", string(line))
				got := shop.Collect(1)
				wantBodies(t, got, zipped.String())
				if left := got[0].Properties["as4-part-properties"]; got[0].ContentType != c.want || left != `[{"name":"Kind","value":"main"}]` {
					t.Errorf("%s: got the type %q and the properties %s", id, got[0].ContentType, left)
				}
			}
		})
	}
}
