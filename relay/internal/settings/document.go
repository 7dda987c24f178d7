package settings

import (
	"path/filepath"
	"reflect"
	"strings"
)

// A Document remembers where each setting was written, and what could not be read.
type Document struct {
	Problems, Warnings []Problem
	// Unreadable says that a whole file could not be parsed, so that checking the rest would mislead.
	Unreadable bool
	Variables  Variables
	// Zeros are the paths of the numbers that are written as 0, in fields that cannot tell that from being left out.
	Zeros []string

	main    string
	origins map[string]origin
	// A check's complaint about a failed setting, or about the parent of a misspelt one, is only an echo.
	failed, misspeltIn map[string]bool
	nodes              int
}

type origin struct {
	at Position
	// references are the ${…} that the value was made from.
	references []string
}

// Load reads the file at path into the struct that into points to.
//
// A field's key is its yaml tag. The tag's option "path" makes a relative value relative to the
// file. An embedded struct's fields count as the parent's own. One value may stand for a list of
// one. The top-level key "include" reads further files in its place, which add to lists and maps.
func Load(path string, into any) *Document {
	d := &Document{main: path, origins: map[string]origin{}, failed: map[string]bool{}, misspeltIn: map[string]bool{}}
	d.Variables, d.Warnings = readVariables(filepath.Dir(path))
	d.read(path, reflect.ValueOf(into).Elem())
	d.Warnings = append(d.Warnings, d.Variables.blindness()...)
	return d
}

func (d *Document) read(path string, into reflect.Value) {
	root, problem := parse(path)
	if root == nil && problem == nil && path == d.main {
		// This is what a failed copy or template leaves, and defaults are not what its owner meant.
		problem = &Problem{At: Position{File: path}, Text: "holds no settings; write {} if you want the defaults"}
	}
	if problem != nil {
		d.Problems, d.Unreadable = append(d.Problems, *problem), true
	} else if root != nil {
		decoder{d, path}.decode(root, "", into, false)
	}
}

// Locate gives a check's problem the position of its setting, or of the nearest one around it.
// It returns false for one that only follows from a problem that the document has already.
func (d *Document) Locate(p Problem) (Problem, bool) {
	if references := d.origins[p.Path].references; references != nil && p.Value != "" {
		p.Value = valueOf(references)
	}
	echo := d.misspeltIn[p.Path]
	for path := p.Path; path != ""; path = parentPath(path) {
		echo = echo || d.failed[path]
		if found, ok := d.origins[path]; ok && p.At.File == "" {
			p.At = found.at
		}
	}
	if p.At.File == "" {
		p.At.File = d.main
	}
	return p, !echo
}

func valueOf(references []string) string {
	return "the value with " + strings.Join(references, " and ")
}
