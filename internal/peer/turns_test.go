package peer_test

import (
	"encoding/base64"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/relay/relay/internal/testkit"
	"github.com/relay/relay/internal/testkit/lab"
)

// sendBacklog sends acme's messages of 2 KB in so many groups, or in none, and returns the ids in each.
func (s slowLine) sendBacklog(count, groups int) map[string][]string {
	sent := map[string][]string{}
	for ids := range slices.Chunk(numbers(1, count), 500) {
		var batch strings.Builder
		for i, id := range ids {
			group := ""
			if groups > 0 {
				group = fmt.Sprint("g", i%groups)
			}
			sent[group] = append(sent[group], id)
			fmt.Fprintf(&batch, `{"to":"erp","id":%q,"group":%q,"body_base64":%q}`+"\n", id, group, base64.StdEncoding.EncodeToString(noise(byte(i), 2000)))
		}
		s.acme.Call(http.MethodPost, "/v1/batch", batch.String(), "Content-Type", "application/x-ndjson")
	}
	return sent
}

func TestBacklogOfSmallMessagesLetsAnotherFlowPass(t *testing.T) {
	testkit.Bulky(t)
	const count, rate = 1500, 100_000
	for _, c := range []struct {
		link   string
		groups int
		// within is in simulated time, of which the backlog needs 30 seconds. Through Kafka it crosses two slow lines.
		within time.Duration
	}{{"pushed", 0, 5 * time.Second}, {"pulled", 1, 5 * time.Second}, {"pushed", 20, 5 * time.Second}, {"kafka", 20, 10 * time.Second}} {
		t.Run(fmt.Sprint(c.link, " in ", c.groups, " groups"), func(t *testing.T) {
			overLink(t, c.link, "", func(t *testing.T, l *lab.Lab, s slowLine) {
				s.first.Throttle(rate)
				s.last.Throttle(rate)
				want := s.sendBacklog(count, c.groups)
				l.Await("the first batch, which shows that the line is slow", func() bool { return s.hasArrived("acme", "1") })
				for _, id := range numbers(1, 3) {
					time.Sleep(3 * time.Second)
					s.expectWithin(t, c.within, "urgent"+id, []byte("urgent"))
				}
				l.Await("the backlog to cross", func() bool { return s.hasArrived("acme", fmt.Sprint(count)) })
				got := map[string][]string{}
				for _, letter := range s.erp.Collect(count + 3) {
					if letter.From == "acme" {
						got[letter.Group] = append(got[letter.Group], letter.ID)
					}
				}
				slices.Sort(got[""])
				slices.Sort(want[""])
				equal(t, "each group arrives once and in order", fmt.Sprint(got) == fmt.Sprint(want), true)
			})
		})
	}
}
