package filter

import (
	"errors"
	"fmt"
	"runtime"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/link"
)

// allocated is how many bytes work allocates, which grows with its time and does not depend on the machine.
func allocated(work func()) uint64 {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	work()
	runtime.ReadMemStats(&after)
	return after.TotalAlloc - before.TotalAlloc
}

// filled repeats a term for as long as a filter may be.
func filled(term string) string {
	return strings.Repeat(term+"||", (maxLength-4)/(len(term)+2)) + "true"
}

func nested(open, inner, end string, depth int) string {
	return strings.Repeat(open, depth) + inner + strings.Repeat(end, depth)
}

// unified has the checker work out a type that doubles from one variable to the next.
func unified(source string, depth int) string {
	var loops, equations string
	for i := range depth {
		loops += fmt.Sprintf("%s.all(v%d,", source, i)
		if i > 0 {
			equations += fmt.Sprintf("v%d=={v%d:{v%[2]d:v%[2]d}}&&", i, i-1)
		}
	}
	return loops + equations + "true" + strings.Repeat(")", depth)
}

func TestNoFilterTakesLongToCompile(t *testing.T) {
	const accepted = ""
	for name, c := range map[string]struct{ filter, want string }{
		"a type that doubles":         {"[1]" + strings.Repeat(".map(x,{x:x})", 17) + ".size()>0", "more than 16 deep"},
		"one that grows faster":       {"[1]" + strings.Repeat(".map(x,{{x:x}:{x:x}})", 8) + ".size()>0", accepted},
		"one that is inferred":        {unified("[]", 10), accepted},
		"one inferred from the body":  {unified("[body.value()]", 10), accepted},
		"one in optional values":      {"optional.of(1)" + strings.Repeat(".optMap(x,{{x:x}:{x:x}})", 6) + ".hasValue()", accepted},
		"a chain of optMap":           {"body.?a" + strings.Repeat(".optMap(x,x)", 300) + ".hasValue()", "line 1"},
		"deep lists":                  {nested("[", "1", "]", 200) + "==[]", "line 1"},
		"deep optional values":        {nested("optional.of(", "1", ")", 200) + ".hasValue()", "line 1"},
		"deep types":                  {nested("type(", "1", ")", 200) + "==int", "line 1"},
		"many lists":                  {filled(nested("[", "", "]", 16) + "==[]"), accepted},
		"many maps":                   {filled(nested("{1:", "{}", "}", 15) + "=={}"), accepted},
		"many loops":                  {filled("[].all(x,x)"), accepted},
		"many sums":                   {filled("body" + strings.Repeat("+body", 100) + "<1"), accepted},
		"many names":                  {filled("body" + strings.Repeat(".a", 200)), accepted},
		"many brackets":               {filled(nested("(", "true", ")", 100)), accepted},
		"many faults":                 {strings.Repeat("(a?[{", 800), "line 1"},
		"many unknown names":          {filled("a"), "undeclared"},
		"a long regular expression":   {`body.matches("` + strings.Repeat("a{999}", 600) + `")`, "regular expression"},
		"many regular expressions":    {filled(`body.matches("a{990}")`), "regular expression"},
		"a long one that is repeated": {`body.matches("(` + strings.Repeat("a", 3000) + `){1000}")`, "regular expression"},
		"ranges whose case is folded": {`body.matches("(?i)[` + strings.Repeat("B-\U0001E942", 100) + `]")`, "regular expression"},
	} {
		var err error
		bytes := allocated(func() { _, err = Compile(c.filter) })
		if (err == nil) != (c.want == accepted) || err != nil && !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s: got %v, want %q", name, err, c.want)
		}
		if bytes > 64<<20 {
			t.Errorf("%s: compiling took %d MiB", name, bytes>>20)
		}
	}
}

func TestFilterStopsBeforeWorkThatItCannotAfford(t *testing.T) {
	huge := "[1]" + strings.Repeat(".map(x,[x,x,x,x,x,x,x,x])", 8)
	list := "[" + strings.Repeat("0,", 100_000) + "0]"
	for name, c := range map[string]struct{ filter, body string }{
		"comparing what it has built":  {huge + ".all(x, x == x)", ""},
		"searching it":                 {huge + ".all(x, x in [x])", ""},
		"having it as a key":           {huge + ".all(x, body[x])", "{}"},
		"searching a list that grew":   {"[[1]]" + strings.Repeat(".map(x,x+x+x+x+x+x+x+x)", 8) + ".all(x, 2 in x)", ""},
		"comparing the body often":     {strings.Repeat("body==body&&", 30) + "true", list},
		"matching a long text":         {`body.matches("a{300}b")`, `"` + strings.Repeat("a", 200_000) + `"`},
		"compiling the body's pattern": {`"a".matches(body)`, `"(?i)[` + strings.Repeat("B-\U0001E942", 100) + `]"`},
	} {
		filter, err := Compile(c.filter)
		if err != nil {
			t.Fatalf("%s: %v", name, err)
		}
		_, err = filter(&link.Candidate{Envelope: &hop.Envelope{}, Payload: link.Bytes([]byte(c.body))})
		if err == nil || !strings.Contains(err.Error(), "over the limit") {
			t.Errorf("%s: got %v, want the cost over its limit", name, err)
		}
	}
}

func TestLoopThatRunsOutOfPatienceGivesNoVerdict(t *testing.T) {
	filter, err := Compile(`body.all(x, x == 0.0) || true`)
	if err != nil {
		t.Fatal(err)
	}
	candidate := &link.Candidate{Envelope: &hop.Envelope{}, Payload: link.Bytes([]byte("[0,0,0]")), Patience: time.Nanosecond}
	synctest.Test(t, func(t *testing.T) {
		candidate.Body = func() (any, error) {
			time.Sleep(time.Second)
			return decode(candidate.Payload)
		}
		if _, err := filter(candidate); !errors.Is(err, link.ErrGaveUp) {
			t.Errorf("got %v, want it to give up", err)
		}
		candidate.Patience = 0
		if matches, err := filter(candidate); !matches {
			t.Errorf("it does not match when it has time: %v", err)
		}
	})
}

func TestUsualFiltersAreNotHindered(t *testing.T) {
	const body = `{"lines":[{"sku":"a","tags":["x"]},{"sku":"b","tags":[]}],"known":["a","b"],"price":{"a":1,"b":2},"key":"a","form":"^a$"}`
	for _, text := range []string{
		`body.?lines.orValue([]).exists(l, l.sku == body.key)`,
		`body.lines.filter(l, size(l.tags) > 0).map(l, l.sku) == ["a"]`,
		`body.lines.all(l, l.sku in body.known && l.sku in body.price && body.price[l.sku] > 0)`,
		`body.price[?body.key].optMap(p, p + 1.0).orValue(0.0) == 2.0 && body.known[size(body.known) - 1] == "b"`,
		`[{"sku":"a"}, {"sku":"c"}].exists(want, body.lines.exists_one(l, l.sku == want.sku))`,
		`{body.key: 1}.all(k, k.matches(body.form) && matches(k, r"(?i)^[\p{L}à-ÿ]+$"))`,
		`envelope.properties.all(name, envelope.properties[name] in ["eu", "us"]) && envelope.from == envelope.to`,
		`body.known + [body.key] + body.known == ["a", "b", "a", "a", "b"] && body.price.a + body.price.b == 3.0 && body.key + body.key == "aa"`,
		`body.missing == body.key || body.known[body.missing] == "a" || true`,
	} {
		filter, err := Compile(text)
		if err != nil {
			t.Fatalf("%s: %v", text, err)
		}
		envelope := &hop.Envelope{Properties: map[string]string{"region": "eu"}}
		if matches, err := filter(&link.Candidate{Envelope: envelope, Payload: link.Bytes([]byte(body))}); !matches {
			t.Errorf("%s does not match: %v", text, err)
		}
	}
}

func TestGoingThroughALongTextCostsByItsLength(t *testing.T) {
	body := link.Bytes([]byte(`{"text":"` + strings.Repeat("0", 100_000) + `"}`))
	cost := func(text string) int {
		filter, err := Compile(text)
		if err != nil {
			t.Fatalf("%s: %v", text, err)
		}
		candidate := &link.Candidate{Envelope: &hop.Envelope{}, Payload: body}
		_, _ = filter(candidate) // a conversion that fails has gone through the text too
		return candidate.Cost
	}
	for _, call := range []string{
		`size(body.text) > 0`, `body.text.size() > 0`, `body.text.contains("")`, `"".contains(body.text)`,
		`int(body.text) > 0`, `uint(body.text) > 0u`, `double(body.text) > 0.0`, `bool(body.text)`, `bytes(body.text) == b""`,
		`timestamp(body.text) > timestamp(0)`, `duration(body.text) > duration("1s")`,
		`timestamp(0).getHours(body.text) > 0`, `body.text + body.text == ""`,
	} {
		for _, text := range []string{call, "[1].all(x, " + call + ")"} {
			if got := cost(text); got < 1000 {
				t.Errorf("%s costs only %d", text, got)
			}
		}
	}
	if got := cost(`[1].all(x, body.text != "a" && body.text < "a" && body.text.startsWith("0"))`); got > 100 {
		t.Errorf("looking at the start of a long text costs %d", got)
	}
}

func TestZoneCostsAsMuchAsReadingItsFile(t *testing.T) {
	for zone, limits := range map[string][2]int{"+01:00": {0, 20}, "UTC": {0, 20}, "Local": {0, 20}, "Europe/Berlin": {100, 6000}, "tzdata.zi": {5000, 6000}} {
		filter, err := Compile(`[0].all(x, timestamp(x).getHours("` + zone + `") >= 0)`)
		if err != nil {
			t.Fatal(err)
		}
		candidate := &link.Candidate{Envelope: &hop.Envelope{}}
		_, _ = filter(candidate) // looking for a zone in vain costs too
		if candidate.Cost < limits[0] || candidate.Cost > limits[1] {
			t.Errorf("%s costs %d, want %d to %d", zone, candidate.Cost, limits[0], limits[1])
		}
	}
}

func TestRegularExpressionThatCouldOutlastThePatienceIsNotBegun(t *testing.T) {
	long, short := strings.Repeat("a", 2000), strings.Repeat("a", 500)
	for _, c := range []struct {
		filter, text string
		givesUp      bool
	}{
		{`body.matches('\\pL{900}#') || true`, short, false},
		{`body.matches('\\pL{900}#') || true`, long, true},
		{`body.matches('\\pL{900}#') || body.matches('\\pL{900}!') || body.matches('\\pL{900}=') || true`, short, true},
		{`[body].exists(x, x.matches('\\pL{900}#')) || true`, long, true},
		{`body.matches(envelope.id)`, long, true},
		{`body.matches('^a+$')`, long, false},
	} {
		filter, err := Compile(c.filter)
		if err != nil {
			t.Fatal(err)
		}
		// The clock stands still, so that no loop is stopped by its time.
		synctest.Test(t, func(t *testing.T) {
			candidate := &link.Candidate{Envelope: &hop.Envelope{}, Payload: link.Bytes([]byte(`"` + c.text + `"`)), Patience: 10 * time.Millisecond}
			if _, err := filter(candidate); errors.Is(err, link.ErrGaveUp) != c.givesUp {
				t.Errorf("%s on %d bytes: got %v", c.filter, len(c.text), err)
			}
			candidate.Patience = 0
			if matches, err := filter(candidate); !matches {
				t.Errorf("%s does not match when it has time: %v", c.filter, err)
			}
		})
	}
}
