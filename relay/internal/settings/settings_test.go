package settings

import (
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	"golang.org/x/text/encoding/unicode"
)

type item struct {
	Token []string      `yaml:"token"`
	File  string        `yaml:"file,path"`
	Wait  time.Duration `yaml:"wait"`
}

type sample struct {
	Name  string          `yaml:"name"`
	Size  *int64          `yaml:"size"`
	Count int             `yaml:"count"`
	On    bool            `yaml:"enabled"`
	Named map[string]item `yaml:"named"`
	List  []item          `yaml:"list"`
}

// load writes pairs of name and content, and loads the first. Problems name files without their folder.
func load(t *testing.T, files ...string) (s sample, dir, problems string) {
	t.Helper()
	dir = t.TempDir()
	for i := 0; i < len(files); i += 2 {
		path := filepath.Join(dir, files[i])
		_ = os.MkdirAll(filepath.Dir(path), 0o700)
		if err := os.WriteFile(path, []byte(files[i+1]), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	if err := Join(Load(filepath.Join(dir, files[0]), &s).Problems); err != nil {
		problems = strings.ReplaceAll(err.Error(), dir+"/", "")
	}
	return s, dir, problems
}

func TestFileMeansTheSameHoweverItWasSaved(t *testing.T) {
	const text = "# café\nname: Köln\nlist:\n  - token: a\n"
	crlf := strings.ReplaceAll(text, "\n", "\r\n")
	utf16 := func(order unicode.Endianness, mark unicode.BOMPolicy) string {
		encoded, _ := unicode.UTF16(order, mark).NewEncoder().String(crlf)
		return encoded
	}
	for name, content := range map[string]string{
		"plain": text, "BOM and CRLF": "\uFEFF" + crlf, "markers": "---\n" + text + "---\n",
		"UTF-16LE": utf16(unicode.LittleEndian, unicode.UseBOM), "UTF-16BE": utf16(unicode.BigEndian, unicode.UseBOM),
		"unmarked UTF-16": utf16(unicode.LittleEndian, unicode.IgnoreBOM),
		"JSON with tabs":  "{\n\t\"name\": \"K\\u00f6ln\",\n\t\"list\": [{\"token\": [\"a\"]}]\n}",
	} {
		got, _, problems := load(t, "a.yaml", content)
		if want := (sample{Name: "Köln", List: []item{{Token: []string{"a"}}}}); problems != "" || !reflect.DeepEqual(got, want) {
			t.Errorf("%s: %+v %s", name, got, problems)
		}
	}
}

func TestUnitsAreReadAsPeopleWriteThem(t *testing.T) {
	for text, want := range map[string]time.Duration{
		"0": 0, "7d": 168 * time.Hour, "1.5d": 36 * time.Hour, "1d12h": 36 * time.Hour, "1h 30m": 90 * time.Minute, "250 ms": 250 * time.Millisecond,
	} {
		if got, _, problems := load(t, "a.yaml", "list: [{wait: "+text+"}]"); got.List[0].Wait != want || problems != "" {
			t.Errorf("%s is %v %s", text, got.List[0].Wait, problems)
		}
	}
	for text, want := range map[string]int64{"0": 0, "010": 10, "10.0": 10, "1.048576e+06": 1 << 20, "64KiB": 64 << 10, "10 MB": 10e6, "1.5gib": 3 << 29, "2Gi": 2 << 30} {
		if got, _, problems := load(t, "a.yaml", "size: "+text); *got.Size != want || problems != "" {
			t.Errorf("%s is %d %s", text, *got.Size, problems)
		}
	}
}

func TestProblemNamesItsLineAndTheCureButNoSecret(t *testing.T) {
	t.Setenv("SECRET", "s3cret")
	t.Setenv("EMPTY", "")
	for content, want := range map[string]string{
		"\nnamr: a":                             `a.yaml:2: unknown key "namr"; did you mean "name"?`,
		"zzzzzz: a":                             "the keys here are name, size, count, enabled, named, list, include",
		"name: a\nname: b":                      "a.yaml:2: name: is already set on line 1",
		"named: {a: {}, a: {}}":                 "named.a: is already set on line 1",
		"size: 1,5GB":                           `size: "1,5GB" is not a size`,
		"size: 10.000":                          "is not a size",
		"count: 10.000":                         "is not a whole number",
		"# nothing":                             "holds no settings",
		"```yaml\nname: a\n```":                 "remove the Markdown fence",
		"count: 1\nname:\u00a0a\nsize: 1":       "non-breaking",
		"{\n// why\n\"name\": \"a\"}":           "a comment begins with #",
		"size: 99EiB":                           "is not a size",
		"list: [{wait: 30}]":                    `list[0].wait: "30" is not a duration`,
		"list: [{wait: 1M}]":                    "is not a duration",
		"list: [{wait: 999999999d}]":            "is not a duration",
		"count: 1.5":                            "is not a whole number",
		"enabled: maybe":                        "is not true or false",
		"count: ${SECRET}":                      "count: the value with ${SECRET} is not a whole number",
		"name: ${UNSET_VARIABLE}":               "UNSET_VARIABLE is not set",
		"name: ${EMPTY}":                        "${EMPTY} is empty",
		"name: ${A:-s3cret}":                    "write a reference as",
		"name: ${file:none}":                    "cannot read none: no such file",
		"name:":                                 "name: has no value",
		"name: [s3cret]":                        "takes one value",
		"name: “s3cret”":                        "typographic quote",
		"named: {a: s3cret}":                    `named.a: expected "key: value" pairs`,
		"list: [{token:s3cret}]":                `"token" must be followed by a colon`,
		"list: {token: s3cret}":                 "takes a list",
		"list:\n- token: !s3cret":               "put quotes around a value that begins with !",
		"list:\n- token: ! s3cret":              "put quotes around a value that begins with !",
		"list: [{token: é}, {token: ! s3cret}]": "put quotes around a value that begins with !",
		"\nname: *s3cret":                       "a.yaml:2: not valid YAML: unknown anchor; put quotes",
		"name: a\nlist: [{token: ${A}}]":        `a.yaml:2: not valid YAML`,
		"named:\n\ta: {}":                       "indent with spaces",
		"name: a\n---\nname: b":                 "a.yaml:2: a second document",
		"\nname: K\xf6ln":                       "a.yaml:2: this line is not UTF-8",
		"named: {a: &a {<<: [*a, *a, *a]}}":     "<< takes mappings",
		"include: none.yaml":                    "none.yaml: no such file",
	} {
		if _, _, got := load(t, "a.yaml", content); !strings.Contains(got, want) || strings.Contains(got, "s3cret") {
			t.Errorf("%q:\n got %s\nwant %s", content, got, want)
		}
	}
}

func TestReferenceCannotInjectYAMLOrFurtherReferences(t *testing.T) {
	const hostile = "x\"}]\nname: ${HOME} # "
	t.Setenv("SECRET", hostile)
	got, _, problems := load(t, "a.yaml", `list: [{token: ["${SECRET}", "<${file:t}>", "$${A}$5", 007]}]`, "t", "\uFEFFabc\r\n")
	if want := (sample{List: []item{{Token: []string{hostile, "<abc>", "${A}$5", "007"}}}}); problems != "" || !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v %s", got, problems)
	}
}

func TestMergeKeysShareSettings(t *testing.T) {
	got, _, problems := load(t, "a.yaml", "list:\n- &base {token: a, wait: 1s}\n- {wait: 2s, <<: *base}")
	if want := (item{Token: []string{"a"}, Wait: 2 * time.Second}); problems != "" || !reflect.DeepEqual(got.List[1], want) {
		t.Errorf("got %+v %s", got, problems)
	}
}

func TestIncludedFilesAddInPlaceWithTheirOwnPaths(t *testing.T) {
	got, dir, problems := load(t, "a.yaml", "include: [d/*.yaml, absent/*.yaml, '*.yaml']\nlist: [{file: last}]\nnamed: {a: {}}",
		"d/2.yaml", "list: [{file: second}]", "d/1.yaml", "list: [{file: /first}]\nnamed: {b: {token: '${file:t}'}}",
		"d/t", "near", "d/.swap.yaml", "nonsense")
	want := sample{
		Named: map[string]item{"a": {}, "b": {Token: []string{"near"}}},
		List:  []item{{File: "/first"}, {File: dir + "/d/second"}, {File: dir + "/last"}},
	}
	if problems != "" || !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v %s", got, problems)
	}

	_, _, problems = load(t, "a.yaml", "name: a\nnamed: {a: {}}\ninclude: b.yaml", "b.yaml", "named: {a: {}}\nname: b\ninclude: a.yaml")
	if want := "b.yaml:1: named.a: is already set at a.yaml:2\nb.yaml:2: name: is already set at a.yaml:1\n" +
		"b.yaml:3: include: an included file cannot include others"; problems != want {
		t.Errorf("got\n%s", problems)
	}
}
