package relay

import (
	"encoding/base64"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/relay/relay/internal/as4test"
	"github.com/relay/relay/internal/testkit"
)

var (
	yamlBlock   = regexp.MustCompile("(?s)```ya?ml\n(.*?)```")
	firstKey    = regexp.MustCompile(`(?m)^(\w+):`)
	docVariable = regexp.MustCompile(`\$\{(\w+)\}`)
	docFile     = regexp.MustCompile(`\$\{file:([^}]+)\}`)
	docPEM      = regexp.MustCompile(`[\w./-]+\.(pem|crt|key)\b`)
	docWord     = regexp.MustCompile(`\w+`)
	docKey      = regexp.MustCompile("^[`.]\\w+[`.:]|^\\W?\\w+:\\s")
	docTest     = regexp.MustCompile("`((?:Test|Fuzz)\\w+)`")
	docLink     = regexp.MustCompile(`\]\(([\w./-]*)(#[\w-]+)?\)`)
	docHeading  = regexp.MustCompile(`(?m)^#+ (.+)$`)
	notInAnchor = regexp.MustCompile(`[^\w -]`)
)

func docPages(t *testing.T) map[string]string {
	pages := map[string]string{}
	for _, pattern := range []string{"*.md", "docs/*.md"} {
		paths, _ := fs.Glob(os.DirFS(".."), pattern)
		for _, path := range paths {
			text, err := os.ReadFile(filepath.Join("..", path))
			if err != nil {
				t.Fatal(err)
			}
			pages[path] = string(text)
		}
	}
	return pages
}

// keysOf returns every key that may stand in or under a struct.
func keysOf(kind reflect.Type) (keys []string) {
	switch kind.Kind() {
	case reflect.Pointer, reflect.Slice, reflect.Map:
		return keysOf(kind.Elem())
	case reflect.Struct:
		for _, field := range reflect.VisibleFields(kind) {
			if key, _, _ := strings.Cut(field.Tag.Get("yaml"), ","); key != "" && key != "-" {
				keys = append(append(keys, key), keysOf(field.Type)...)
			}
		}
	}
	return keys
}

// An example counts as a configuration if its first key is one that a file can begin with.
func TestEveryConfigurationInTheDocsLoads(t *testing.T) {
	starts := map[string]bool{"include": true}
	for field := range reflect.TypeFor[Config]().Fields() {
		key, _, _ := strings.Cut(field.Tag.Get("yaml"), ",")
		starts[key] = true
	}
	loaded := 0
	for path, page := range docPages(t) {
		for i, block := range yamlBlock.FindAllStringSubmatch(page, -1) {
			if key := firstKey.FindStringSubmatch(block[1]); key != nil && starts[key[1]] {
				loaded++
				t.Run(fmt.Sprintf("%s#%d", path, i+1), func(t *testing.T) { mustLoad(t, furnish(t, block[1])) })
			}
		}
	}
	if loaded == 0 {
		t.Error("found no example")
	}
}

// furnish supplies the variables, secrets and certificates that an example names.
func furnish(t *testing.T, example string) string {
	secret := func(name string) string { return "whsec_" + base64.StdEncoding.EncodeToString([]byte(name)) }
	for _, match := range docVariable.FindAllStringSubmatch(example, -1) {
		t.Setenv(match[1], secret(match[1]))
	}
	example = docFile.ReplaceAllStringFunc(example, secret)
	files := as4test.Files(t, as4test.Key("example"))
	return docPEM.ReplaceAllStringFunc(example, func(name string) string {
		if strings.Contains(name, "key") {
			return files.Key
		}
		// Partners may not share a key.
		if strings.Contains(example, "certificate: "+name) {
			return as4test.Files(t, as4test.Key(name)).Cert
		}
		return files.Cert
	})
}

func TestEveryKeyIsDocumented(t *testing.T) {
	var manual strings.Builder
	for _, page := range docPages(t) {
		manual.WriteString(page)
	}
	text, mentioned := manual.String(), map[string]bool{}
	for _, span := range docWord.FindAllStringIndex(text, -1) {
		around := text[max(0, span[0]-1):min(len(text), span[1]+2)]
		if docKey.MatchString(around) {
			mentioned[text[span[0]:span[1]]] = true
		}
	}
	for _, key := range keysOf(reflect.TypeFor[Config]()) {
		if !mentioned[key] {
			t.Errorf("no page mentions %s", key)
		}
	}
}

func TestEveryTestThatTheDocsNameExists(t *testing.T) {
	files, err := testkit.Tests(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	tests := strings.Join(slices.Collect(maps.Values(files)), "")
	pages := docPages(t)
	for path, page := range pages {
		for _, name := range docTest.FindAllStringSubmatch(page, -1) {
			if !strings.Contains(tests, "\nfunc "+name[1]+"(") {
				t.Errorf("%s names %s, which does not exist", path, name[1])
			}
		}
	}
	for _, path := range []string{"docs/protocol.md", "docs/guarantees.md"} {
		if !docTest.MatchString(pages[path]) {
			t.Errorf("%s names no test", path)
		}
	}
}

func TestEveryLinkInTheDocsLeadsSomewhere(t *testing.T) {
	pages := docPages(t)
	for from, page := range pages {
		for _, link := range docLink.FindAllStringSubmatch(page, -1) {
			to, anchor := from, link[2]
			if link[1] != "" {
				to = path.Join(path.Dir(from), link[1])
			}
			found := anchor == ""
			for _, heading := range docHeading.FindAllStringSubmatch(pages[to], -1) {
				found = found || anchor == "#"+strings.ReplaceAll(notInAnchor.ReplaceAllString(strings.ToLower(heading[1]), ""), " ", "-")
			}
			if _, err := os.Stat("../" + to); err != nil || !found {
				t.Errorf("%s links to %s%s, which does not exist", from, to, anchor)
			}
		}
	}
}
