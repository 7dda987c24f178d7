package settings

import (
	"fmt"
	"path/filepath"
	"reflect"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// Aliases can multiply a small file, and merges can name themselves.
const (
	maxNodes      = 2_000_000
	maxMergeDepth = 8
)

// A decoder fills structs from the nodes of one file. It shows a value only where a number,
// duration or size belongs: any other may be a secret in the wrong place.
type decoder struct {
	*Document
	file string
}

func (d decoder) at(node *yaml.Node) Position { return Position{d.file, node.Line} }

func (d decoder) fail(node *yaml.Node, path, format string, args ...any) {
	d.Problems = append(d.Problems, Problem{At: d.at(node), Path: path, Text: fmt.Sprintf(format, args...)})
	d.failed[path] = true
}

func (d decoder) spend(node *yaml.Node) bool {
	if d.nodes++; d.nodes == maxNodes {
		d.fail(node, "", "there are more than %d values, counting aliases", maxNodes)
		d.Unreadable = true
	}
	return d.nodes < maxNodes
}

func (d decoder) decode(node *yaml.Node, path string, into reflect.Value, isPath bool) {
	if node = dealias(node); !d.spend(node) {
		return
	}
	if node.Style&yaml.TaggedStyle != 0 && !strings.HasPrefix(node.Tag, "!!") {
		d.fail(node, path, "put quotes around a value that begins with !")
		return
	}
	switch into.Kind() {
	case reflect.Pointer:
		into.Set(reflect.New(into.Type().Elem()))
		d.decode(node, path, into.Elem(), isPath)
	case reflect.Struct:
		d.structure(node, path, into)
	case reflect.Map:
		d.mapping(node, path, into)
	case reflect.Slice:
		d.list(node, path, into, isPath)
	default:
		d.scalar(node, path, into, isPath)
	}
}

func dealias(node *yaml.Node) *yaml.Node {
	if node.Kind == yaml.AliasNode {
		return node.Alias
	}
	return node
}

func (d decoder) scalar(node *yaml.Node, path string, into reflect.Value, isPath bool) {
	if node.Kind != yaml.ScalarNode {
		d.fail(node, path, "takes one value, not a list or a mapping")
		return
	}
	// An empty path would pass for none, and so switch off what the file is for.
	if isNull(node) || isPath && node.Value == "" {
		d.fail(node, path, "has no value; give one, or leave the key out")
		return
	}
	if strings.IndexAny(node.Value, "“”„‘’") == 0 && node.Style == 0 {
		d.fail(node, path, `begins with a typographic quote; use " or '`)
		return
	}
	dir := filepath.Dir(d.file)
	text, references, err := d.Variables.expand(node.Value, dir)
	if err != nil {
		d.fail(node, path, "%v", err)
		return
	}
	d.origins[path] = origin{d.at(node), references}
	if isPath {
		text = resolve(dir, text)
	}
	if want := setScalar(into, text); want != "" {
		shown := quote(text)
		if references != nil {
			shown = valueOf(references)
		}
		d.fail(node, path, "%s is not %s", shown, want)
	}
}

func (d decoder) list(node *yaml.Node, path string, into reflect.Value, isPath bool) {
	items := node.Content
	switch ofValues := into.Type().Elem().Kind() != reflect.Struct; {
	case isNull(node):
	case node.Kind == yaml.ScalarNode && ofValues:
		items = []*yaml.Node{node}
	case node.Kind != yaml.SequenceNode:
		d.fail(node, path, `takes a list: begin each item with "- ", or put them in [ ]`)
		return
	}
	// A list that is written and empty differs from one that is left out, which may be inherited.
	if into.IsNil() {
		into.Set(reflect.MakeSlice(into.Type(), 0, len(items)))
	}
	for _, item := range items {
		last := into.Len()
		into.Set(reflect.Append(into, reflect.Zero(into.Type().Elem())))
		d.origins[indexPath(path, last)] = origin{at: d.at(item)}
		d.decode(item, indexPath(path, last), into.Index(last), isPath)
	}
}

func (d decoder) mapping(node *yaml.Node, path string, into reflect.Value) {
	if node.Kind != yaml.MappingNode && !isNull(node) {
		d.fail(node, path, `takes a mapping: write each entry as "name: …"`)
		return
	}
	if into.IsNil() {
		into.Set(reflect.MakeMap(into.Type()))
	}
	for _, e := range d.entries(node, path, 0) {
		if node.Style == yaml.FlowStyle && isNull(e.value) && strings.ContainsAny(e.key.Value, ": ") {
			// In {name:secret} the parser takes all for a key.
			d.fail(e.key, path, `has an entry that is not "name: value", with a space after the colon`)
		} else if child := keyPath(path, e.key.Value); d.claim(e.key, child) {
			value := reflect.New(into.Type().Elem()).Elem()
			d.decode(e.value, child, value, false)
			into.SetMapIndex(reflect.ValueOf(e.key.Value), value)
		}
	}
}

func (d decoder) structure(node *yaml.Node, path string, into reflect.Value) {
	keys, fields := fieldsOf(into)
	if path == "" {
		keys = append(keys, includeKey)
	}
	for _, field := range fields {
		if field.isShort && node.Kind == yaml.ScalarNode && !isNull(node) {
			d.decode(node, path, field.value, false)
			return
		}
	}
	if node.Kind != yaml.MappingNode && !isNull(node) {
		d.fail(node, path, `expected "key: value" pairs; the keys here are %s`, strings.Join(keys, ", "))
		return
	}
	for _, e := range d.entries(node, path, 0) {
		child := keyPath(path, e.key.Value)
		field, known := fields[e.key.Value]
		kind := field.value.Kind()
		switch {
		case child == includeKey:
			d.include(e.value, into)
		case !known:
			d.unknown(e.key, path, keys)
		case path == "" && (kind == reflect.Map || kind == reflect.Slice) && d.origins[child].at.File != "":
			d.decode(e.value, child, field.value, field.isPath) // a later file adds to it
		case d.claim(e.key, child):
			d.decode(e.value, child, field.value, field.isPath)
			if (field.value.CanInt() || field.value.CanFloat()) && field.value.IsZero() {
				d.Zeros = append(d.Zeros, child)
			}
		}
	}
}

// claim records where a setting stands, unless another file has set it.
func (d decoder) claim(key *yaml.Node, path string) bool {
	if first, taken := d.origins[path]; taken {
		d.Problems = append(d.Problems, Problem{At: d.at(key), Path: path, Text: "is already set at " + first.at.String()})
		return false
	}
	d.origins[path] = origin{at: d.at(key)}
	return true
}

func (d decoder) unknown(key *yaml.Node, path string, keys []string) {
	// In {token:secret} the parser takes all for a key, so only the leading name is shown.
	name := key.Value
	if end := strings.IndexFunc(name, notInName); end > 0 {
		name = name[:end]
	}
	text := fmt.Sprintf("unknown key %s; the keys here are %s", quote(name), strings.Join(keys, ", "))
	if meant := nearest(name, keys); meant != "" {
		text = fmt.Sprintf("unknown key %s; did you mean %q?", quote(name), meant)
		if meant == name {
			text = fmt.Sprintf("%q must be followed by a colon and a plain space", name)
		}
		d.failed[keyPath(path, meant)] = true
	}
	d.misspeltIn[path] = true
	d.Problems = append(d.Problems, Problem{At: d.at(key), Path: path, Text: text})
}

type entry struct{ key, value *yaml.Node }

// entries returns a mapping's own pairs, and then those that << merges in and it does not override.
func (d decoder) entries(node *yaml.Node, path string, depth int) []entry {
	var own, merged []entry
	lines := map[string]int{}
	for pair := range slices.Chunk(node.Content, 2) {
		key, value := dealias(pair[0]), pair[1]
		switch first, repeated := lines[key.Value]; {
		case !d.spend(key):
			return nil
		case key.Kind != yaml.ScalarNode:
			d.fail(key, path, "a key must be a name, not a list or a mapping")
		case key.ShortTag() == "!!merge":
			merged = append(merged, d.merge(value, path, depth+1)...)
		case repeated:
			text := fmt.Sprintf("is already set on line %d", first)
			d.Problems = append(d.Problems, Problem{At: d.at(key), Path: keyPath(path, key.Value), Text: text})
		default:
			own, lines[key.Value] = append(own, entry{key, value}), key.Line
		}
	}
	for _, e := range merged {
		if _, overridden := lines[e.key.Value]; !overridden {
			own, lines[e.key.Value] = append(own, e), e.key.Line
		}
	}
	return own
}

func (d decoder) merge(node *yaml.Node, path string, depth int) (merged []entry) {
	switch node = dealias(node); {
	case !d.spend(node):
	case depth > maxMergeDepth || node.Kind == yaml.ScalarNode:
		d.fail(node, path, "<< takes mappings, at most %d deep", maxMergeDepth)
		d.nodes, d.Unreadable = maxNodes, true
	case node.Kind == yaml.MappingNode:
		return d.entries(node, path, depth)
	default:
		for _, item := range node.Content {
			merged = append(merged, d.merge(item, path, depth+1)...)
		}
	}
	return merged
}

type structField struct {
	value  reflect.Value
	isPath bool
	// isShort says that a single value in place of the whole struct is this field's.
	isShort bool
}

func fieldsOf(structure reflect.Value) (keys []string, fields map[string]structField) {
	fields = map[string]structField{}
	for _, field := range reflect.VisibleFields(structure.Type()) {
		if key, option, _ := strings.Cut(field.Tag.Get("yaml"), ","); key != "" && key != "-" {
			keys = append(keys, key)
			fields[key] = structField{structure.FieldByIndex(field.Index), option == "path", option == "short"}
		}
	}
	return keys, fields
}
