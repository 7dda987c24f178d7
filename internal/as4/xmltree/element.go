// Package xmltree is as much XML as signed messages need: a strict, bounded parser that keeps
// prefixes and whitespace, and exclusive canonicalisation. It takes no DTD, and drops comments.
//
// The methods that only read an element take nil for one that is absent, so that they can be chained.
package xmltree

import (
	"iter"
	"strings"
)

// A Namespace is matched by its URI alone. The prefix is for writing.
type Namespace struct{ Prefix, URI string }

// XML is the namespace that needs no declaration.
var XML = Namespace{"xml", "http://www.w3.org/XML/1998/namespace"}

// A Name belongs to an element or an attribute.
type Name struct {
	Namespace
	Local string
}

type attribute struct {
	Name
	value string
}

// An Element is a node of a document.
type Element struct {
	Name
	parent       *Element
	declarations []Namespace
	attributes   []attribute
	content      []node
}

// A node is an element, a processing instruction with its target and text, or else text.
type node struct {
	element      *Element
	target, text string
}

// Is reports whether e has that name.
func (e *Element) Is(space Namespace, local string) bool {
	return e != nil && e.Local == local && e.URI == space.URI
}

// Within reports whether e is a descendant of ancestor.
func (e *Element) Within(ancestor *Element) bool {
	return e != nil && e.parent != nil && (e.parent == ancestor || e.parent.Within(ancestor))
}

// Elements yields the children of e.
func (e *Element) Elements() iter.Seq[*Element] {
	return func(yield func(*Element) bool) {
		if e == nil {
			return
		}
		for _, n := range e.content {
			if n.element != nil && !yield(n.element) {
				return
			}
		}
	}
}

// All yields the children of that name.
func (e *Element) All(space Namespace, local string) iter.Seq[*Element] {
	return func(yield func(*Element) bool) {
		for child := range e.Elements() {
			if child.Is(space, local) && !yield(child) {
				return
			}
		}
	}
}

// Child returns the first child of that name, or nil.
func (e *Element) Child(space Namespace, local string) *Element {
	for child := range e.All(space, local) {
		return child
	}
	return nil
}

// Attr returns the value of an attribute in no namespace, or "".
func (e *Element) Attr(local string) string { return e.AttrIn(Namespace{}, local) }

// AttrIn returns the value of an attribute, or "". Like Value, it returns a copy.
func (e *Element) AttrIn(space Namespace, local string) string {
	if e != nil {
		for _, a := range e.attributes {
			if a.Local == local && a.URI == space.URI {
				return strings.Clone(a.value)
			}
		}
	}
	return ""
}

// Text returns all of e's own text, so that a comment, which no signature covers, cannot cut it short.
func (e *Element) Text() string {
	if e == nil {
		return ""
	}
	if len(e.content) == 1 && e.content[0].target == "" {
		return e.content[0].text
	}
	var text strings.Builder
	for _, n := range e.content {
		if n.target == "" {
			text.WriteString(n.text)
		}
	}
	return text.String()
}

// Value returns e's text without the whitespace around it. It is a copy, since a piece of the document
// would keep all of that in memory for as long as anything remembers an id or a name.
func (e *Element) Value() string { return strings.Clone(strings.Trim(e.Text(), whitespace)) }

// inScope returns the declarations that apply to e, outermost first.
func (e *Element) inScope() scope {
	if e == nil {
		return nil
	}
	return append(e.parent.inScope(), e.declarations...)
}

// A scope is a list of declarations, of which later ones hide earlier ones.
type scope []Namespace

func (s scope) lookUp(prefix string) (uri string, ok bool) {
	for i := len(s) - 1; i >= 0; i-- {
		if s[i].Prefix == prefix {
			return s[i].URI, true
		}
	}
	if prefix == XML.Prefix {
		return XML.URI, true
	}
	return "", prefix == ""
}
