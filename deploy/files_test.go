// Package deploy tests the chart, the Compose file and the release archives, without containers.
package deploy

import (
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/relay/relay/internal/testkit"
	"github.com/relay/relay/relay"
)

const chart = "charts/relay"

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestChartKnowsWhichKeysTakeNoText(t *testing.T) {
	var want []string
	var walk func(key string, kind reflect.Type)
	walk = func(key string, kind reflect.Type) {
		switch kind.Kind() {
		case reflect.String:
		case reflect.Pointer, reflect.Slice, reflect.Map:
			walk(key, kind.Elem())
		case reflect.Struct:
			for field := range kind.Fields() {
				if name, _, _ := strings.Cut(field.Tag.Get("yaml"), ","); field.IsExported() && name != "-" {
					walk(name, field.Type)
				}
			}
		default:
			want = append(want, key)
		}
	}
	walk("", reflect.TypeFor[relay.Config]())
	slices.Sort(want)
	want = slices.Compact(want)
	list := regexp.MustCompile(`define "relay.keysWithoutText" -}}([^{]*)`).FindStringSubmatch(read(t, chart+"/templates/_unquoted.tpl"))
	if got := strings.Fields(list[1]); !slices.Equal(got, want) {
		t.Errorf("the chart lists\n%s\nwant\n%s", got, want)
	}
}

// read takes a path from the repository's root.
func read(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(filepath.Join("..", path))
	must(t, err)
	return string(text)
}

// A chart can only read files of its own.
func TestChartHasTheAlertRules(t *testing.T) {
	const source, inChart = "examples/monitoring/alerts.yaml", chart + "/files/alerts.yaml"
	if read(t, source) != read(t, inChart) {
		t.Errorf("they differ; run: cp %s %s", source, inChart)
	}
}

func TestDockerIsGivenEverySource(t *testing.T) {
	packages, err := testkit.Packages(t.Context(), "-deps", testkit.Command, testkit.Module+"/examples/receiver")
	must(t, err)
	given := regexp.MustCompile(`(?m)^!(.+)`).FindAllStringSubmatch(read(t, ".dockerignore"), -1)
	for _, p := range packages {
		dir, found := strings.TrimPrefix(p.ImportPath, testkit.Module), false
		for _, match := range given {
			found = found || strings.HasPrefix(dir+"/", "/"+match[1]+"/")
		}
		if !found {
			t.Errorf(".dockerignore leaves out %s", dir)
		}
	}
}
