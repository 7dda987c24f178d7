package filter

import (
	"encoding/json"
	"reflect"
	"runtime"
	"strings"
	"testing"

	"cel.dev/cel-go/common/types"

	"github.com/relay/relay/internal/link"
)

func liveBytes() int64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

func TestBodyOfManySmallObjectsTakesNoMoreThanItsClaim(t *testing.T) {
	nested := strings.Repeat(`{"":`, 100) + "1" + strings.Repeat("}", 100)
	for _, element := range []string{`{"a":1}`, `{"a":1,"b":2,"c":3,"d":4,"e":5}`, nested} {
		text := []byte("[" + strings.Repeat(element+",", (link.MaxInline-3)/(len(element)+1)) + "1]")
		before := liveBytes()
		body, err := decode(link.Bytes(text))
		if taken := (liveBytes() - before) >> 20; err != nil || taken >= 16 {
			t.Errorf("a body of %.40s takes %d MiB: %v", element, taken, err)
		}
		runtime.KeepAlive(body)
		runtime.KeepAlive(text)
	}
}

func TestBodyIsReadAsTheStandardLibraryReadsIt(t *testing.T) {
	for _, text := range []string{
		`null`, ` [] `, `{}`, `"a\u00e9\ud800` + "\xff" + `"`, `-0.5e3`, `[true,false,null,{"a":[{"b":{}}]}]`, `{"a":1,"a":2}`,
		`{"a":1,"b":2,"c":3,"d":4,"a":{"e":[5]},"f":6}`, ``, `{"a"}`, `[1,]`, `{1:2}`, `[1`, `]`, `1 2`, `01`,
	} {
		var want any
		wantErr := json.Unmarshal([]byte(text), &want)
		body, err := decode(link.Bytes([]byte(text)))
		if (err == nil) != (wantErr == nil) {
			t.Errorf("%s: got %v, want %v", text, err, wantErr)
		}
		if err != nil {
			continue
		}
		got := bodyAdapter{}.NativeToValue(body)
		if got.Equal(types.DefaultTypeAdapter.NativeToValue(want)) != types.True {
			t.Errorf("%s: got a %v, %v", text, reflect.TypeOf(body), body)
		}
	}
}

func TestFilterSeesSmallInnerObjectsAsMaps(t *testing.T) {
	body := link.Bytes([]byte(`{"a":{"b":{"c":1}},"lines":[{"n":1,"of":{}},{"n":2,"of":{"x":null}}]}`))
	for _, text := range []string{
		`body.a.b.c == 1 && body["a"]["b"]["c"] == 1 && body.lines[1].n == 2`,
		`has(body.a.b) && !has(body.a.c) && "b" in body.a && size(body.a) == 1 && type(body.a) == map`,
		`body.a.?b.?c.orValue(0) == 1 && !body.a.?c.hasValue() && body.lines[?0].?n.hasValue()`,
		`body.a == {"b": {"c": 1}} && {"b": {"c": 1}} == body.a && {"n": 1, "of": {}} in body.lines`,
		`body.lines.exists(line, has(line.of.x)) && body.a.all(name, name == "b") && body.lines.map(line, line.of)[0] == {}`,
		`(body.lines + body.lines)[3].n == 2 && (true ? body.a : body).b.c == 1 && [body.a][0].b.c == 1`,
	} {
		filter, err := Compile(text)
		if err != nil {
			t.Fatal(err)
		}
		if matches, err := filter(&link.Candidate{Payload: body}); !matches {
			t.Errorf("%s: no match: %v", text, err)
		}
	}
}
