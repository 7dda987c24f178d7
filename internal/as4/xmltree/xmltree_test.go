package xmltree_test

import (
	"bytes"
	"fmt"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/relay/relay/internal/as4/xmltree"
)

var canonicalForms = map[string]string{
	"\uFEFF\n<?xml version='1.0'?>\n<!-- c --><a/>\n":                     "<a></a>",
	"<a z='\"' b='1\r\n2\t&#9;&#10;'>x\r\ny\r&#13;&gt;\"</a>":             "<a b=\"1 2 &#x9;&#xA;\" z=\"&quot;\">x\ny\n&#xD;&gt;\"</a>",
	"<a><![CDATA[<&]]]><?p   q ?><?r?></a>":                               "<a>&lt;&amp;]<?p q ?><?r?></a>",
	`<a xmlns:u="urn:u" xmlns:v="urn:v"><u:b/><u:b xmlns:u="urn:w"/></a>`: `<a><u:b xmlns:u="urn:u"></u:b><u:b xmlns:u="urn:w"></u:b></a>`,
	`<a xmlns="urn:a"><b xmlns=""><c xmlns=""/></b></a>`:                  `<a xmlns="urn:a"><b xmlns=""><c></c></b></a>`,
	// Attributes are ordered by namespace, not by prefix or name.
	`<a xmlns:y="urn:1" xmlns:x="urn:2" x:a="" y:b="" xml:lang="en" c=""/>`: `<a xmlns:x="urn:2" xmlns:y="urn:1" c="" xml:lang="en" y:b="" x:a=""></a>`,
	"<?xml version='1.0' encoding='ISO-8859-1'?><a>\xe9</a>":                "<a>é</a>",
	"\xff\xfe<\x00a\x00>\x00\xac\x20<\x00/\x00a\x00>\x00":                   "<a>€</a>",
}

var malformed = map[string]string{
	"":                                "ends too soon",
	"<a>":                             "ends too soon",
	"<a><!-- ":                        "ends too soon",
	"<a></b>":                         "closes nothing",
	"<a/></a>":                        "closes nothing",
	"<a/><a/>":                        "second root",
	"<a/>x":                           "outside the root",
	"<![CDATA[x]]><a/>":               "DTD",
	"<!DOCTYPE a SYSTEM 'a.dtd'><a/>": "DTD",
	"<a>&e;</a>":                      "&e",
	"<a>&amp</a>":                     "&amp",
	"<a>&#0;</a>":                     "&#0",
	"<a>&#xD800;</a>":                 "&#xD800",
	"<a>\x01</a>":                     "U+0001",
	"<a>\xff</a>":                     "not UTF-8",
	"<a>]]></a>":                      "]]>",
	"<a><!-- -- --></a>":              "two hyphens",
	"<a><?xml version='1.0'?></a>":    "processing instruction",
	"<1/>":                            "not a name",
	"<a:b:c/>":                        "not a name",
	"<u:a/>":                          "not declared",
	"<a u:b=''/>":                     "not declared",
	"<a b=1/>":                        "malformed",
	"<a b='<'/>":                      "malformed",
	"<a b=''c=''/>":                   "malformed",
	"<a b='' b=''/>":                  "repeated",
	"<a xmlns='' xmlns=''/>":          "repeated",
	"<a xmlns:u=''/>":                 "not allowed",
	"<a xmlns:xml='urn:u'/>":          "not allowed",

	"<a xmlns:u='urn:u' xmlns:v='urn:u' u:b='' v:b=''/>": "repeated",
	"<?xml version='1.0' encoding='Klingon'?><a/>":       "Klingon",
}

func canonical(e *xmltree.Element, inclusive ...string) string {
	var out strings.Builder
	_ = e.Canonicalize(&out, inclusive)
	return out.String()
}

func stream(document string) (string, error) {
	var out strings.Builder
	err := xmltree.CanonicalizeDocument(&out, iotest.HalfReader(strings.NewReader(document)))
	return out.String(), err
}

func TestCanonicalForm(t *testing.T) {
	for document, want := range canonicalForms {
		if root, err := xmltree.Parse([]byte(document)); err != nil || canonical(root) != want {
			t.Fatalf("%q: %v", document, err)
		}
		if got, err := stream(document); err != nil || got != want {
			t.Errorf("%q: got %q, %v", document, got, err)
		}
	}
}

func TestListedPrefixesComeFromOutsideTheElement(t *testing.T) {
	root, _ := xmltree.Parse([]byte(`<r xmlns="urn:d" xmlns:a="urn:a" xmlns:b="urn:b" xmlns:c="urn:c"><a:e><a:f xmlns:b="urn:2"/></a:e></r>`))
	got := canonical(root.Child(xmltree.Namespace{URI: "urn:a"}, "e"), "b", "#default", "absent")
	if want := `<a:e xmlns="urn:d" xmlns:a="urn:a" xmlns:b="urn:b"><a:f xmlns:b="urn:2"></a:f></a:e>`; got != want {
		t.Errorf("got %s", got)
	}
}

func wantRefusal(t *testing.T, document, want string) {
	t.Helper()
	_, parsed := xmltree.Parse([]byte(document))
	_, streamed := stream(document)
	for _, err := range []error{parsed, streamed} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.100q: got %v, want %q", document, err, want)
		}
	}
}

func TestMalformedDocumentsAreRefused(t *testing.T) {
	for document, want := range malformed {
		wantRefusal(t, document, want)
	}
}

func TestLimits(t *testing.T) {
	numbered := func(format string, count int) (text string) {
		for i := range count {
			text += fmt.Sprintf(format, i)
		}
		return text
	}
	for _, c := range []struct {
		limit    int
		document func(n int) string
		refusal  string
	}{
		{xmltree.MaxDepth, func(n int) string { return strings.Repeat("<a>", n) + strings.Repeat("</a>", n) }, "nested"},
		{xmltree.MaxAttributes, func(n int) string { return "<a" + numbered(" a%d=''", n) + "/>" }, "attributes"},
		{xmltree.MaxAttributes, func(n int) string { return "<a xmlns='u'><a" + numbered(" xmlns:a%d='u'", n-1) + "/></a>" }, "in scope"},
		{xmltree.MaxNamespace, func(n int) string { return "<a xmlns='" + strings.Repeat("u", n) + "'/>" }, "namespace is longer"},
		{xmltree.MaxTag, func(n int) string { return "<a" + strings.Repeat(" ", n-4) + "/>" }, "does not end"},
	} {
		if _, err := xmltree.Parse([]byte(c.document(c.limit))); err != nil {
			t.Errorf("at the limit for %q: %v", c.refusal, err)
		}
		wantRefusal(t, c.document(c.limit+1), c.refusal)
	}
	many := "<a>" + strings.Repeat("<b/>", xmltree.MaxNodes) + "</a>"
	if _, err := xmltree.Parse([]byte(many)); err == nil || !strings.Contains(err.Error(), "nodes") {
		t.Errorf("got %v", err)
	}
	if _, err := stream(many); err != nil {
		t.Errorf("a stream holds no nodes, and yet: %v", err)
	}
}

// A stream is read in windows. Shifting a long run by each byte of its period puts every kind of
// sequence across a window's edge.
func TestLongTextSurvivesTheEdgesOfWindows(t *testing.T) {
	for _, c := range []struct{ open, unit, close, want string }{
		{"", "&#x1D11E;\r\n𝄞]]", "", "𝄞\n𝄞]]"},
		{"<![CDATA[", "\r\n𝄞]]&", "]]>", "\n𝄞]]&amp;"},
		{"<!--", "-𝄞", "-->", ""},
	} {
		count := 4*xmltree.MaxTag/len(c.unit) + 10
		for shift := range len(c.unit) {
			pad := strings.Repeat("x", shift)
			var got strings.Builder
			err := xmltree.CanonicalizeDocument(&got, strings.NewReader("<a>"+pad+c.open+strings.Repeat(c.unit, count)+c.close+"</a>"))
			if err != nil || got.String() != "<a>"+pad+strings.Repeat(c.want, count)+"</a>" {
				t.Fatalf("%q shifted by %d: %v", c.unit, shift, err)
			}
		}
	}
}

// FuzzParse holds that tree and stream agree, and that writing and reading again changes nothing that is signed.
func FuzzParse(f *testing.F) {
	for _, seeds := range []map[string]string{canonicalForms, malformed} {
		for document := range seeds {
			f.Add([]byte(document))
		}
	}
	f.Fuzz(func(t *testing.T, document []byte) {
		if len(document) > xmltree.MaxTag/8 {
			t.Skip("escapes could take a tag over its limit")
		}
		root, err := xmltree.Parse(document)
		var streamed bytes.Buffer
		if streamErr := xmltree.CanonicalizeDocument(&streamed, bytes.NewReader(document)); (err == nil) != (streamErr == nil) {
			t.Fatalf("as a tree: %v; as a stream: %v", err, streamErr)
		} else if err != nil {
			return
		}
		want := canonical(root)
		for _, written := range [][]byte{root.Marshal(), []byte(want), streamed.Bytes()} {
			if again, err := xmltree.Parse(written); err != nil || canonical(again) != want {
				t.Fatalf("%q is not read as %q: %v", written, want, err)
			}
		}
	})
}
