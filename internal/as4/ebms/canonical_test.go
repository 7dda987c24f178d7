//go:build real

package ebms_test

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/relay/relay/internal/as4/xmltree"
	"github.com/relay/relay/internal/as4test"
)

// canonicalFormsAgree compares random documents, and an element of each, with what WSS4J's canonicaliser makes of them.
func canonicalFormsAgree(t *testing.T, java *as4test.WSS4J) {
	for seed := range uint64(150) {
		g := generator{Rand: rand.New(rand.NewPCG(seed, 0))}
		g.WriteString(g.pick("", "<?xml version='1.0'?>\n", "<?a  b ?> <!-- c -->\n"))
		g.element(0)
		g.WriteString(g.pick("", "\n<?z?>\n"))
		document := []byte(g.String())

		var got bytes.Buffer
		want, err := java.Canonicalize(t, document, "", nil)
		if err != nil {
			t.Fatalf("seed %d: %v", seed, err)
		}
		if err := xmltree.CanonicalizeDocument(&got, bytes.NewReader(document)); err != nil || !bytes.Equal(got.Bytes(), want) {
			t.Fatalf("seed %d: %v\n%q\ngot  %q\nwant %q", seed, err, document, &got, want)
		}

		id, inclusive := fmt.Sprint(g.IntN(g.elements)), strings.Fields(g.pick("", "a", "#default", "c b #default unknown"))
		root, err := xmltree.Parse(document)
		if err != nil {
			t.Fatal(err)
		}
		got.Reset()
		want, _ = java.Canonicalize(t, document, id, inclusive)
		if err := find(root, id).Canonicalize(&got, inclusive); err != nil || !bytes.Equal(got.Bytes(), want) {
			t.Fatalf("seed %d, element %s with %q: %v\n%q\ngot  %q\nwant %q", seed, id, inclusive, err, document, &got, want)
		}
	}
}

func find(e *xmltree.Element, id string) *xmltree.Element {
	if e.Attr("id") == id {
		return e
	}
	for child := range e.Elements() {
		if found := find(child, id); found != nil {
			return found
		}
	}
	return nil
}

type generator struct {
	*rand.Rand
	strings.Builder
	elements int
}

func (g *generator) pick(choices ...string) string { return choices[g.IntN(len(choices))] }

func (g *generator) text() string {
	return g.pick("", "x", " \r\n\t", "\r", "&#13;&#x9;&#10;", "&lt;&amp;&gt;>", "&quot;&apos;", "é€𝄞", "&#x1D11E;")
}

func (g *generator) element(depth int) {
	name := g.pick("e", "a:e", "b:e", "c:é")
	fmt.Fprintf(g, "<%s\nid='%d'", name, g.elements)
	g.elements++
	for _, prefix := range []string{"c", "a", "b"} {
		if depth == 0 || g.IntN(4) == 0 {
			fmt.Fprintf(g, ` xmlns:%s="urn:%d"`, prefix, g.IntN(3))
		}
	}
	g.WriteString(g.pick("", "", ` xmlns=""`, ` xmlns="urn:0"`, ` xmlns="urn:1"`))
	for _, attribute := range []string{"z", "c:m", "xml:lang", "a:n", "b:l", "A"} {
		if g.IntN(4) == 0 {
			fmt.Fprintf(g, ` %s = "%s'%s"`, attribute, g.text(), g.text())
		}
	}
	// The root is never empty, since Java then leaves out the processing instructions that follow it.
	if depth > 3 || depth > 0 && g.IntN(6) == 0 {
		g.WriteString(" />")
		return
	}
	g.WriteString("> ")
	for range g.IntN(4) {
		g.WriteString(g.text() + g.pick("", "", "<!-- <x> -->", "<![CDATA[<&\r\n]]]>", "<?p q\r\n?>"))
		g.element(depth + 1)
	}
	fmt.Fprintf(g, "%s</%s >", g.text(), name)
}
