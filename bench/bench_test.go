package main

import (
	"context"
	"encoding/xml"
	"errors"
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/relay/relay/internal/testkit/nodeproc"
	"github.com/relay/relay/internal/testkit/workload"
)

func TestMain(m *testing.M) {
	defer nodeproc.RemoveBinary()
	m.Run()
}

// smallSettings leaves out the contenders that take long to fetch or build.
func smallSettings(t *testing.T) settings {
	if runtime.GOOS != "linux" {
		t.Skip("the benchmark reads /proc")
	}
	return settings{
		dir: t.TempDir(), programs: t.TempDir(), rounds: 1, duration: 200 * time.Millisecond, scale: 0.002,
		skip: regexp.MustCompile("NATS|Camel"), progress: io.Discard,
	}
}

// A scenario fails unless every acknowledged message arrives, so this checks more than that they run.
func TestScenariosKeepTheirMessagesAndTakeTheirFigures(t *testing.T) {
	for _, sc := range scenarios {
		if strings.HasPrefix(sc.name, "kafka") {
			continue
		}
		t.Run(sc.name, func(t *testing.T) {
			t.Parallel()
			s := smallSettings(t)
			r, err := sc.run(t.Context(), s)
			if err != nil {
				t.Fatal(err)
			}
			for _, target := range sc.targets {
				if !s.skips(target.over) && len(target.values(r)) != 1 {
					t.Errorf("no figure for %+v in %+v", target, r)
				}
			}
		})
	}
}

func TestLedgerNamesEachBreach(t *testing.T) {
	for _, c := range []struct {
		want   string
		arrive func(m []workload.Message) []workload.Message
	}{
		{"", func(m []workload.Message) []workload.Message { return m }},
		{"lost: ", func(m []workload.Message) []workload.Message { return m[:2] }},
		{"lost or reordered", func(m []workload.Message) []workload.Message { return m[1:] }},
		{"lost or reordered", func(m []workload.Message) []workload.Message { m[1], m[2] = m[2], m[1]; return m }},
		{"doubled", func(m []workload.Message) []workload.Message { m[2] = m[1]; return m }},
		{"altered", func(m []workload.Message) []workload.Message { m[1].Payload[payloadSize-1]++; return m }},
		{"altered", func(m []workload.Message) []workload.Message { m[1].Payload[0]++; return m }},
		{"altered", func(m []workload.Message) []workload.Message { m[1].Payload = nil; return m }},
		{"altered", func(m []workload.Message) []workload.Message { m[1].ID = m[0].ID; return m }},
		{"altered", func(m []workload.Message) []workload.Message { m[1].Group = ""; return m }},
	} {
		l := newLedger(1, 1)
		var sent []workload.Message
		for range 3 {
			var m message
			l.next(&m, new(rand.ChaCha8), 0)
			l.acknowledged.Add(1)
			sent = append(sent, m.Message)
		}
		err := func() error {
			for _, m := range c.arrive(sent) {
				if err := l.receive(m); err != nil {
					return err
				}
			}
			return l.balance()
		}()
		if (err == nil) != (c.want == "") || err != nil && !strings.HasPrefix(err.Error(), c.want) {
			t.Errorf("got %v, want %q", err, c.want)
		}
	}
}

func TestServerThatKeepsNothingGetsNoFigure(t *testing.T) {
	s := smallSettings(t)
	forgetful := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { _, _ = io.Copy(io.Discard, r.Body) }))
	defer forgetful.Close()
	start := func(ctx context.Context, t *trial) (server, error) {
		s, err := startFileLog(ctx, t)
		s.dial = postSingles(forgetful.Listener.Addr().String(), "")
		return s, err
	}
	r, err := scenario{setUp: among(contender{"forgetful", intake(start, 1, 1)})}.run(t.Context(), s)
	if r != nil || err == nil || !strings.Contains(err.Error(), "lost: ") {
		t.Fatalf("got %v and %v, want only an error for lost messages", r, err)
	}
}

func TestPayloadThatArrivesChangedGetsNoFigure(t *testing.T) {
	measure := func(ctx context.Context, t *trial) (figures, error) {
		n, err := t.startNode(ctx, "relay", toMailbox)
		if err != nil {
			return nil, err
		}
		return t.pass(ctx, n, gibibyte, func() (digest, error) { return digestOf(strings.NewReader("another payload")) })
	}
	r, err := scenario{setUp: among(contender{relay, measure})}.run(t.Context(), smallSettings(t))
	if r != nil || err == nil || !strings.Contains(err.Error(), "altered: ") {
		t.Fatalf("got %v and %v, want only an error for an altered payload", r, err)
	}
}

func TestChartDrawsSavedRatesInProportion(t *testing.T) {
	saved, drawn := filepath.Join(t.TempDir(), "results.json"), filepath.Join(t.TempDir(), "chart.svg")
	if err := (results{intake64.name: {{relay, rate, []float64{500}}, {relay, cost, []float64{7}}, {"a & b", rate, []float64{2000}}}}).save(saved); err != nil {
		t.Fatal(err)
	}
	all, err := loadResults(saved)
	if err = errors.Join(err, all.saveChart(drawn)); err != nil {
		t.Fatal(err)
	}
	var svg struct {
		Bars []struct {
			Width float64 `xml:"width,attr"`
		} `xml:"g>g>rect"`
		Labels []string `xml:"g>g>text"`
	}
	text, err := os.ReadFile(drawn)
	if err = errors.Join(err, xml.Unmarshal(text, &svg)); err != nil {
		t.Fatal(err)
	}
	if !slices.Equal(svg.Labels, []string{relay, "500", "a & b", "2,000"}) || svg.Bars[0].Width != longestBar/4 || svg.Bars[1].Width != longestBar {
		t.Errorf("got %+v", svg)
	}
}

func TestTargetsJudgeTheMedianOfTheRoundsRatios(t *testing.T) {
	sc := scenario{about: "Task", targets: []target{
		ratio(rate, "a", "b").atLeast(1), figure(rate, "a").atMost(4000), ratio(rate, "a", "left out").atLeast(1),
	}}
	got := sc.rows(result{{"a", rate, []float64{1000, 9000, 4000}}, {"b", rate, []float64{2000, 10000, 1000}}})
	want := "| Task | a | messages/s | 4,000 | 1,000 to 9,000 | ≤ 4000 | met |\n" +
		"|  | b | messages/s | 2,000 | 1,000 to 10,000 |  |  |\n" +
		"|  | a ÷ b | messages/s | 0.90 | 0.50 to 4.00 | ≥ 1 | **missed** |\n"
	if got != want {
		t.Errorf("got\n%swant\n%s", got, want)
	}
}
