package xmltree

import (
	"bytes"
	"fmt"
)

// Limits of a document.
const (
	// MaxDepth is how deeply elements nest.
	MaxDepth = 100
	// MaxNodes is the number of elements, attributes and pieces of text in a tree. A stream has no such limit.
	MaxNodes = 100_000
	// MaxAttributes is the number of attributes of an element, and of namespace declarations in scope.
	MaxAttributes = 256
	// MaxTag is the length of a tag or a processing instruction.
	MaxTag = 64 << 10
	// MaxNamespace is the length of a namespace's URI, which the canonical form may repeat for every element.
	MaxNamespace = 512
)

// Parse returns the root of a document, and drops what surrounds it.
func Parse(data []byte) (*Element, error) {
	s := &scanner{}
	if source, err := decoded(data, bytes.NewReader(data)); err != nil {
		return nil, err
	} else if source != nil {
		s.source = source
	} else {
		s.window = string(data)
	}
	document := &Element{}
	if err := s.document(&builder{current: document}); err != nil {
		return nil, err
	}
	var root *Element
	for root = range document.Elements() {
		root.parent = nil
	}
	return root, nil
}

// SetContent replaces e's content with UTF-8 XML, in which e's namespaces apply.
func (e *Element) SetContent(data []byte) error {
	e.Clear()
	s := &scanner{window: string(data), scope: e.inScope(), fragment: true}
	return s.document(&builder{current: e})
}

// builder makes a tree of what the scanner finds.
type builder struct {
	current *Element
	nodes   int
}

func (b *builder) start(e *Element) error {
	b.current.Append(e)
	b.current = e
	return b.count(1 + len(e.attributes) + len(e.declarations))
}

func (b *builder) end(*Element) error {
	b.current = b.current.parent
	return nil
}

func (b *builder) leaf(n node) error {
	b.current.content = append(b.current.content, n)
	return b.count(1)
}

func (b *builder) count(nodes int) error {
	if b.nodes += nodes; b.nodes > MaxNodes {
		return fmt.Errorf("the XML has more than %d nodes", MaxNodes)
	}
	return nil
}
