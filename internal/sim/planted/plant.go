package main

import (
	"encoding/json"
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/relay/relay/internal/testkit"
)

// trialVariable names the bug that is on trial, so that one build serves for all.
const trialVariable = "RELAY_PLANTED"

// plant returns the files that bugs change in sources, and those that they add.
func plant(sources testkit.Sources, bugs []bug) (testkit.Sources, error) {
	code := map[string]*file{}
	for path, text := range sources {
		var err error
		if code[path], err = parse(path, text); err != nil {
			return nil, err
		}
	}
	planted := testkit.Sources{}
	for _, b := range bugs {
		for _, e := range b.edits {
			e.new = strings.ReplaceAll(e.new, "PLANTED", fmt.Sprintf("(bugOnTrial == %q)", b.name))
			edited, err := e.apply(code)
			if err != nil {
				return nil, fmt.Errorf("%s: %w", b.name, err)
			}
			code[edited.path] = edited
			planted[edited.path] = edited.text
			planted[filepath.Join(filepath.Dir(edited.path), "planted.go")] =
				fmt.Sprintf("package %s\nimport \"os\"\nvar bugOnTrial = os.Getenv(%q)\n", edited.syntax.Name, trialVariable)
		}
	}
	return planted, nil
}

// apply returns the file that has the edit's function, as it is after the edit.
func (e edit) apply(code map[string]*file) (*file, error) {
	f, at, err := e.find(code)
	if err != nil {
		return nil, err
	}
	var imports string
	for _, name := range e.uses {
		if f.importOf(name) != "" {
			continue
		}
		quotedPath, err := findImport(code, name)
		if err != nil {
			return nil, err
		}
		imports += "; import " + quotedPath
	}
	packageEnd := f.offset(f.syntax.Name.End())
	return parse(f.path, f.text[:packageEnd]+imports+f.text[packageEnd:at]+e.new+f.text[at+len(e.old):]+"\n"+e.declarations+"\n")
}

// find returns the one place where a function of the edit's name has its old text.
func (e edit) find(code map[string]*file) (found *file, at int, err error) {
	count := 0
	for _, f := range code {
		for _, declaration := range f.syntax.Decls {
			function, ok := declaration.(*ast.FuncDecl)
			if !ok || function.Name.Name != e.function {
				continue
			}
			start := f.offset(function.Pos())
			text := f.text[start:f.offset(function.End())]
			if index := strings.Index(text, e.old); index >= 0 {
				found, at = f, start+index
				count += strings.Count(text, e.old)
			}
		}
	}
	if count != 1 {
		return nil, 0, fmt.Errorf("functions named %s have %q %d times, not once", e.function, e.old, count)
	}
	return found, at, nil
}

// findImport returns the quoted path that the code means by a package's name.
func findImport(code map[string]*file, name string) (string, error) {
	paths := map[string]bool{}
	for _, f := range code {
		if quotedPath := f.importOf(name); quotedPath != "" {
			paths[quotedPath] = true
		}
	}
	found := slices.Sorted(maps.Keys(paths))
	if len(found) != 1 {
		return "", fmt.Errorf("the code imports %d packages named %s, not one: %s", len(found), name, found)
	}
	return found[0], nil
}

type file struct {
	path, text string
	syntax     *ast.File
}

func parse(path, text string) (*file, error) {
	syntax, err := parser.ParseFile(token.NewFileSet(), path, text, parser.SkipObjectResolution)
	return &file{path, text, syntax}, err
}

func (f *file) offset(position token.Pos) int { return int(position - f.syntax.FileStart) }

// importOf returns the quoted path that the file imports under a package's own name, or nothing.
func (f *file) importOf(name string) string {
	for _, spec := range f.syntax.Imports {
		if spec.Name == nil && path.Base(strings.Trim(spec.Path.Value, `"`)) == name {
			return spec.Path.Value
		}
	}
	return ""
}

// writeOverlay puts files in scratch, and returns the file for go's -overlay flag.
func writeOverlay(scratch string, files testkit.Sources) (string, error) {
	overlay := struct{ Replace map[string]string }{map[string]string{}}
	for path, source := range files {
		overlay.Replace[path] = filepath.Join(scratch, fmt.Sprint(len(overlay.Replace), ".go"))
		if err := os.WriteFile(overlay.Replace[path], []byte(source), 0o600); err != nil {
			return "", err
		}
	}
	list, _ := json.Marshal(overlay) // text cannot fail
	path := filepath.Join(scratch, "overlay.json")
	return path, os.WriteFile(path, list, 0o600)
}
