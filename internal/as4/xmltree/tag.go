package xmltree

import (
	"fmt"
	"slices"
	"strings"
)

// readTag reads a start tag from its name on, and leaves the closing ">" or "/>".
func readTag(tag string) (e *Element, rest string, err error) {
	e = &Element{}
	name, rest := cutName(tag)
	if e.Name, err = splitName(name); err != nil {
		return nil, "", err
	}
	for {
		spaced := rest != "" && isSpace(rest[0])
		if rest = skipSpace(rest); strings.HasPrefix(rest, ">") || strings.HasPrefix(rest, "/>") {
			return e, rest, nil
		}
		name, rest = cutName(rest)
		after, assigned := strings.CutPrefix(skipSpace(rest), "=")
		if after = skipSpace(after); !spaced || !assigned || after == "" || after[0] != '"' && after[0] != '\'' {
			return nil, "", errLongTag
		}
		raw, after, closed := strings.Cut(after[1:], after[:1])
		if !closed || strings.Contains(raw, "<") {
			return nil, "", errLongTag
		}
		if rest, err = after, e.readAttribute(name, raw); err != nil {
			return nil, "", err
		}
	}
}

func (e *Element) readAttribute(qualified, raw string) error {
	name, err := splitName(qualified)
	if err != nil {
		return err
	}
	value, err := decodeText(raw, attributeSpaces)
	if err != nil {
		return err
	}
	if len(e.attributes)+len(e.declarations) == MaxAttributes {
		return fmt.Errorf("an element has more than %d attributes", MaxAttributes)
	}
	declared := Namespace{URI: value}
	if name.Prefix == "xmlns" {
		declared.Prefix = name.Local
	} else if qualified != "xmlns" {
		e.attributes = append(e.attributes, attribute{name, value})
		return nil
	}
	switch {
	case len(value) > MaxNamespace:
		return fmt.Errorf("a namespace is longer than %d bytes", MaxNamespace)
	case declared.Prefix == "xmlns", declared.Prefix != "" && value == "", (declared.Prefix == XML.Prefix) != (value == XML.URI):
		return fmt.Errorf("the declaration %.64q is not allowed", qualified)
	case slices.ContainsFunc(e.declarations, func(d Namespace) bool { return d.Prefix == declared.Prefix }):
		return errRepeated(qualified)
	}
	e.declarations = append(e.declarations, declared)
	return nil
}

// resolve gives the names of e their namespaces.
func (e *Element) resolve(s scope) error {
	if len(s) > MaxAttributes {
		return fmt.Errorf("more than %d namespace declarations are in scope", MaxAttributes)
	}
	var ok bool
	if e.URI, ok = s.lookUp(e.Prefix); !ok {
		return errUndeclared(e.Prefix)
	}
	for i := range e.attributes {
		a := &e.attributes[i]
		if a.Prefix != "" {
			if a.URI, ok = s.lookUp(a.Prefix); !ok {
				return errUndeclared(a.Prefix)
			}
		}
		if slices.ContainsFunc(e.attributes[:i], func(b attribute) bool { return b.Local == a.Local && b.URI == a.URI }) {
			return errRepeated(a.Local)
		}
	}
	return nil
}

func errUndeclared(prefix string) error {
	return fmt.Errorf("the prefix %.64q is not declared", prefix)
}

func errRepeated(name string) error { return fmt.Errorf("the attribute %.64q is repeated", name) }

func isSpace(c byte) bool { return c == ' ' || c == '\n' || c == '\t' || c == '\r' }

func skipSpace(text string) string {
	for text != "" && isSpace(text[0]) {
		text = text[1:]
	}
	return text
}

func cutName(text string) (name, rest string) {
	for i := range len(text) {
		if c := text[i]; isSpace(c) || c == '=' || c == '>' || c == '/' {
			return text[:i], text[i:]
		}
	}
	return text, ""
}

func splitName(qualified string) (Name, error) {
	prefix, local, prefixed := strings.Cut(qualified, ":")
	if !prefixed {
		prefix, local = "", qualified
	}
	if !isName(local) || prefixed && !isName(prefix) {
		return Name{}, fmt.Errorf("%.64q is not a name", qualified)
	}
	return Name{Namespace{Prefix: prefix}, local}, nil
}
