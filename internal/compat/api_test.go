package compat

import (
	"fmt"
	"go/importer"
	"go/token"
	"go/types"
	"io"
	"os"
	"reflect"
	"regexp"
	"strings"
	"testing"

	"github.com/relay/relay/internal/testkit"
)

const module = testkit.Module + "/"

var private = regexp.MustCompile(`(^|/)(internal|examples|cmd|deploy)(/|$)`)

// The fields' tags are listed too, and so all configuration keys and the names on the wire.
func TestPublicGoAPIOnlyGrows(t *testing.T) {
	var lines []string
	for _, p := range publicPackages(t) {
		l := listing{p: p}
		for _, name := range p.Scope().Names() {
			if object := p.Scope().Lookup(name); object.Exported() {
				l.object(object)
			}
		}
		lines = append(lines, l.lines...)
	}
	testkit.Promised(t, "testdata/api.txt", lines)
}

// One that could be compared with == could never gain a key that takes a list.
func TestStructsOfSettingsCanGrow(t *testing.T) {
	found := 0
	for _, p := range publicPackages(t) {
		for _, name := range p.Scope().Names() {
			object := p.Scope().Lookup(name)
			if !object.Exported() || !holdsSettings(object.Type()) {
				continue
			}
			found++
			if types.Comparable(object.Type()) {
				t.Errorf("%s.%s can be compared; give it the field `_ growing`", p.Name(), name)
			}
		}
	}
	if found == 0 {
		t.Error("found no struct of settings")
	}
}

func holdsSettings(kind types.Type) bool {
	fields, ok := kind.Underlying().(*types.Struct)
	for i := 0; ok && i < fields.NumFields(); i++ {
		if reflect.StructTag(fields.Tag(i)).Get("yaml") != "" {
			return true
		}
	}
	return false
}

func publicPackages(t *testing.T) (packages []*types.Package) {
	all, err := testkit.Packages(t.Context(), module+"...")
	must(t, err)
	var paths []string
	for _, p := range all {
		if !private.MatchString(strings.TrimPrefix(p.ImportPath, module)) {
			paths = append(paths, p.ImportPath)
		}
	}
	exports, err := testkit.Go(t.Context(), append([]string{"list", "-deps", "-export", "-f={{.ImportPath}}={{.Export}}"}, paths...)...)
	must(t, err)
	compiled := map[string]string{}
	for line := range strings.SplitSeq(exports, "\n") {
		path, file, _ := strings.Cut(line, "=")
		compiled[path] = file
	}
	load := importer.ForCompiler(token.NewFileSet(), "gc", func(path string) (io.ReadCloser, error) { return os.Open(compiled[path]) })
	for _, path := range paths {
		p, err := load.Import(path)
		must(t, err)
		packages = append(packages, p)
	}
	return packages
}

type listing struct {
	p     *types.Package
	lines []string
}

func (l *listing) add(format string, args ...any) {
	l.lines = append(l.lines, strings.TrimSpace(strings.TrimPrefix(l.p.Path(), module)+": "+fmt.Sprintf(format, args...)))
}

func (l *listing) spell(kind types.Type) string {
	if signature, ok := kind.(*types.Signature); ok {
		kind = types.NewSignatureType(nil, nil, nil, unnamed(signature.Params()), unnamed(signature.Results()), signature.Variadic())
	}
	return types.TypeString(kind, func(p *types.Package) string {
		if p == l.p {
			return ""
		}
		return p.Name()
	})
}

func unnamed(tuple *types.Tuple) *types.Tuple {
	var variables []*types.Var
	for v := range tuple.Variables() {
		variables = append(variables, types.NewParam(token.NoPos, nil, "", v.Type()))
	}
	return types.NewTuple(variables...)
}

func (l *listing) object(object types.Object) {
	switch object := object.(type) {
	case *types.Const:
		l.add("const %s %s = %s", object.Name(), l.spell(object.Type()), object.Val().ExactString())
	case *types.Var:
		l.add("var %s %s", object.Name(), l.spell(object.Type()))
	case *types.Func:
		l.add("func %s%s", object.Name(), strings.TrimPrefix(l.spell(object.Type()), "func"))
	case *types.TypeName:
		l.named(object.Name(), object.Type())
	}
}

func (l *listing) named(name string, kind types.Type) {
	switch under := kind.Underlying().(type) {
	case *types.Struct:
		l.add("type %s struct", name)
		if types.Comparable(kind) {
			l.add("type %s is comparable", name)
		}
		for i := range under.NumFields() {
			if field := under.Field(i); field.Exported() {
				l.add("field %s.%s %s %s", name, field.Name(), l.spell(field.Type()), under.Tag(i))
			}
		}
	default:
		// An interface is one line, since a further method breaks those who implement it.
		l.add("type %s %s", name, l.spell(under))
	}
	onValue := types.NewMethodSet(kind)
	for method := range types.NewMethodSet(types.NewPointer(kind)).Methods() {
		if m, receiver := method.Obj(), "*"+name; m.Exported() {
			if onValue.Lookup(l.p, m.Name()) != nil {
				receiver = name
			}
			l.add("method (%s) %s%s", receiver, m.Name(), strings.TrimPrefix(l.spell(m.Type()), "func"))
		}
	}
}
