package xmltree

import "fmt"

// New returns an element without a parent. Namespaces are declared where writing finds them needed.
func New(space Namespace, local string) *Element { return &Element{Name: Name{space, local}} }

// Add appends a new child to e, and returns the child.
func (e *Element) Add(space Namespace, local string) *Element {
	child := New(space, local)
	e.Append(child)
	return child
}

// Append makes an element without a parent the last child of e.
func (e *Element) Append(child *Element) {
	child.parent = e
	e.content = append(e.content, node{element: child})
}

// AddText appends text, and returns e.
func (e *Element) AddText(text string) *Element {
	e.content = append(e.content, node{text: text})
	return e
}

// Set adds an attribute in no namespace, unless value is empty, and returns e.
func (e *Element) Set(local, value string) *Element { return e.SetIn(Namespace{}, local, value) }

// SetIn adds an attribute, unless value is empty, and returns e.
func (e *Element) SetIn(space Namespace, local, value string) *Element {
	if value != "" {
		e.attributes = append(e.attributes, attribute{Name{space, local}, value})
	}
	return e
}

// Declare declares a namespace on e, which saves its descendants from repeating it, and returns e.
func (e *Element) Declare(space Namespace) *Element {
	e.declarations = append(e.declarations, space)
	return e
}

// Clear removes e's content.
func (e *Element) Clear() { e.content = nil }

// CheckText fails if any text or attribute in or below e holds what XML cannot carry.
func (e *Element) CheckText() error {
	for _, a := range e.attributes {
		if err := checkCharacters(a.value); err != nil {
			return fmt.Errorf("%s of %s: %w", a.Local, e.Local, err)
		}
	}
	for _, n := range e.content {
		if n.element != nil {
			if err := n.element.CheckText(); err != nil {
				return err
			}
		} else if err := checkCharacters(n.text); err != nil {
			return fmt.Errorf("%s: %w", e.Local, err)
		}
	}
	return nil
}
