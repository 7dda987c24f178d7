package xmltree

import (
	"bufio"
	"bytes"
	"cmp"
	"errors"
	"io"
	"slices"
	"strings"
)

// Canonicalize writes e in Exclusive XML Canonicalization 1.0, without comments. The prefixes in
// inclusive, where "#default" stands for none, are declared wherever they are in scope.
func (e *Element) Canonicalize(out io.Writer, inclusive []string) error {
	listed := make(map[string]bool, len(inclusive))
	for _, prefix := range inclusive {
		listed[strings.TrimPrefix(prefix, "#default")] = true
	}
	buffered := bufio.NewWriter(out)
	w := &writer{out: buffered, keep: func(prefix string) bool { return listed[prefix] }, inherited: e.parent.inScope()}
	w.element(e)
	return buffered.Flush()
}

// Marshal returns e as a document. Every namespace in scope stays declared, since text may use it.
func (e *Element) Marshal() []byte {
	var out bytes.Buffer
	w := &writer{out: &out, keep: func(string) bool { return true }, inherited: e.parent.inScope()}
	w.element(e)
	return out.Bytes()
}

// CanonicalizeDocument copies a document of any size to out, as Canonicalize would write it.
func CanonicalizeDocument(out io.Writer, document io.Reader) error {
	source := bufio.NewReader(document)
	head, err := source.Peek(headSize)
	if err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	converted, err := decoded(head, source)
	if err != nil {
		return err
	}
	buffered := bufio.NewWriter(out)
	s := &scanner{source: cmp.Or(converted, io.Reader(source))}
	if err := s.document(&writer{out: buffered, keep: func(string) bool { return false }}); err != nil {
		return err
	}
	return buffered.Flush()
}

var (
	textEscapes      = strings.NewReplacer("&", "&amp;", "<", "&lt;", ">", "&gt;", "\r", "&#xD;")
	attributeEscapes = strings.NewReplacer("&", "&amp;", "<", "&lt;", `"`, "&quot;", "\t", "&#x9;", "\n", "&#xA;", "\r", "&#xD;")
)

// A writer is a handler that writes the canonical form.
type writer struct {
	// out keeps any error for its owner.
	out interface {
		io.Writer
		io.StringWriter
	}
	// keep says which declarations are written even where no name uses them.
	keep func(prefix string) bool
	// inherited are the declarations around the first element.
	inherited scope
	written   scope
	// marks has the length of written before each open element.
	marks   []int
	hadRoot bool
}

func (w *writer) element(e *Element) {
	_ = w.start(e)
	for _, n := range e.content {
		if n.element != nil {
			w.element(n.element)
		} else {
			_ = w.leaf(n)
		}
	}
	_ = w.end(e)
}

func (w *writer) start(e *Element) error {
	mark := len(w.written)
	w.marks, w.hadRoot = append(w.marks, mark), true
	declared := append(w.inherited, e.declarations...) //nolint:gocritic // inherited is used only this once.
	w.inherited = nil
	for _, d := range declared {
		if w.keep(d.Prefix) {
			d.URI, _ = declared.lookUp(d.Prefix)
			w.need(d)
		}
	}
	w.need(e.Namespace)
	for _, a := range e.attributes {
		if a.Prefix != "" {
			w.need(a.Namespace)
		}
	}
	w.name("<", e.Name)
	fresh := w.written[mark:]
	slices.SortFunc(fresh, func(a, b Namespace) int { return strings.Compare(a.Prefix, b.Prefix) })
	for _, d := range fresh {
		if w.put(" xmlns"); d.Prefix != "" {
			w.put(":", d.Prefix)
		}
		w.value(d.URI)
	}
	attributes := e.attributes
	if !slices.IsSortedFunc(attributes, compareAttributes) {
		attributes = slices.SortedFunc(slices.Values(attributes), compareAttributes)
	}
	for _, a := range attributes {
		w.name(" ", a.Name)
		w.value(a.value)
	}
	w.put(">")
	return nil
}

func compareAttributes(a, b attribute) int {
	return cmp.Or(strings.Compare(a.URI, b.URI), strings.Compare(a.Local, b.Local))
}

// need declares a namespace unless the output already has it in scope.
func (w *writer) need(space Namespace) {
	if uri, _ := w.written.lookUp(space.Prefix); uri != space.URI {
		w.written = append(w.written, space)
	}
}

func (w *writer) end(e *Element) error {
	last := len(w.marks) - 1
	w.written, w.marks = w.written[:w.marks[last]], w.marks[:last]
	w.name("</", e.Name)
	w.put(">")
	return nil
}

func (w *writer) leaf(n node) error {
	if n.target == "" {
		_, err := textEscapes.WriteString(w.out, n.text)
		return err
	}
	outside := len(w.marks) == 0
	if outside && w.hadRoot {
		w.put("\n")
	}
	if w.put("<?", n.target); n.text != "" {
		w.put(" ", n.text)
	}
	if w.put("?>"); outside && !w.hadRoot {
		w.put("\n")
	}
	return nil
}

func (w *writer) name(before string, name Name) {
	if w.put(before); name.Prefix != "" {
		w.put(name.Prefix, ":")
	}
	w.put(name.Local)
}

func (w *writer) value(text string) {
	w.put(`="`)
	_, _ = attributeEscapes.WriteString(w.out, text)
	w.put(`"`)
}

func (w *writer) put(texts ...string) {
	for _, text := range texts {
		_, _ = w.out.WriteString(text)
	}
}
