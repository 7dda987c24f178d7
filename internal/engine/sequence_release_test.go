package engine_test

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/engine"
	"github.com/relay/relay/internal/link"
)

// numbers returns a group's messages from first to last, with ids such as "g:1".
func numbers(group string, first, last uint64, adjust ...func(*link.Submission)) (messages []link.Submission) {
	for number := first; number <= last; number++ {
		s := submission(fmt.Sprintf("%s/%s:%d", group, group, number), adjust...)
		s.Sequence = number
		messages = append(messages, s)
	}
	return messages
}

func (n *node) submit(parts ...[]link.Submission) error {
	_, err := n.Accept(n.t.Context(), link.Request{Way: link.FromParty, Messages: slices.Concat(parts...)})
	return err
}

func (n *node) wantNumbers(got []link.Message, group string, first, last uint64) {
	n.t.Helper()
	var want []string
	for number := first; number <= last; number++ {
		want = append(want, group+":"+strconv.FormatUint(number, 10))
	}
	n.want(slices.DeleteFunc(ids(got), func(id string) bool { return !strings.HasPrefix(id, group+":") }), want...)
}

func TestBatchThatFillsManyGapsReleasesOneStepAndTheRestFollows(t *testing.T) {
	groups := series("g%d", 6)
	for name, test := range map[string]struct {
		last       uint64
		size, step int
	}{"records": {201, 1, 500}, "bytes": {3, 1_000_000, 5}} {
		t.Run(name, func(t *testing.T) {
			run(t, routed(engine.Mailbox), func(_ *testing.T, n *node) {
				var firsts []link.Submission
				for _, group := range groups {
					n.check(n.submit(numbers(group, 2, test.last, carrying(strings.Repeat("x", test.size)))))
					firsts = append(firsts, numbers(group, 1, 1)...)
				}
				n.check(n.submit(firsts, []link.Submission{submission("end")}))
				n.powerCut()
				synctest.Wait()
				got := n.drain("b")
				if released := slices.Index(ids(got), "end") - len(groups); released > test.step {
					n.t.Errorf("the batch's change released %d messages", released)
				}
				for _, group := range groups {
					n.wantNumbers(got, group, 1, test.last)
				}
				n.verify()
			})
		})
	}
}

func TestGapsThatAreSkippedTogetherReleaseOneStepAndTheRestFollows(t *testing.T) {
	config := routed(engine.Mailbox, func(c *engine.Config) { c.Defaults.SkipGaps, c.Defaults.NotifyFailure = true, true })
	run(t, config, func(t *testing.T, n *node) {
		groups := series("g%d", 6)
		for _, group := range groups {
			n.check(n.submit(numbers(group, 2, 201, func(s *link.Submission) { s.To = "a" })))
		}
		time.Sleep(10*time.Minute + time.Second)
		// The notices share the mailbox, so they show how far the change had come.
		got := n.drain("a")
		released, notices := 0, 0
		for _, m := range got {
			if m.Type == "relay.overdue" {
				notices++
			} else if notices < len(groups) {
				released++
			}
		}
		if notices != len(groups) || released > 500 {
			t.Errorf("%d messages were released before the last of %d notices", released, notices)
		}
		for _, group := range groups {
			n.wantNumbers(got, group, 2, 201)
		}
	})
}

func TestGroupIsNotFullOfMessagesWhoseTurnHasCome(t *testing.T) {
	config := routed(engine.Mailbox, func(c *engine.Config) { c.Defaults.Sequencing.MaxWaiting = 500 })
	run(t, config, func(_ *testing.T, n *node) {
		n.check(n.submit(numbers("g", 2, 501), numbers("h", 2, 501)))
		n.refused(n.submit(numbers("h", 502, 502)), hop.GroupFull)
		n.check(n.submit(numbers("g", 1, 1), numbers("h", 1, 1), numbers("h", 502, 510)))
		synctest.Wait()
		n.wantNumbers(n.drain("b"), "h", 1, 510)
	})
}

func TestLaterMissingNumberIsLetInBeyondTheQuotaWhileItsGroupIsReleased(t *testing.T) {
	run(t, routed(engine.Mailbox, withQuota(1<<20)), func(_ *testing.T, n *node) {
		n.check(n.submit(numbers("g", 2, 501), numbers("h", 2, 2), numbers("h", 4, 4)))
		large := carrying(strings.Repeat("x", 100_000))
		var err error
		for i := 0; err == nil; i++ {
			_, err = n.try(strconv.Itoa(i), large)
		}
		n.refused(err, hop.QuotaExceeded)
		n.check(n.submit(numbers("g", 1, 1), numbers("h", 1, 1), numbers("h", 3, 3, large)))
		synctest.Wait()
		n.wantNumbers(n.drain("b"), "h", 1, 4)
	})
}

func TestUnnumberedMessageFollowsTheNumbersThatItsBatchReleases(t *testing.T) {
	run(t, routed(engine.Mailbox), func(_ *testing.T, n *node) {
		n.check(n.submit(numbers("long", 2, 600), numbers("g", 2, 3)))
		n.check(n.submit(numbers("long", 1, 1), numbers("g", 1, 1), []link.Submission{submission("g/g:4")}))
		synctest.Wait()
		n.wantNumbers(n.drain("b"), "g", 1, 4)
		n.verify()
	})
}

func TestUnnumberedMessagesKeepTheirPlacesInALongRelease(t *testing.T) {
	groups := series("g%d", 6)
	run(t, routed(engine.Mailbox), func(_ *testing.T, n *node) {
		var batch []link.Submission
		for _, group := range groups {
			n.check(n.submit(numbers(group, 2, 600), numbers(group, 602, 603), numbers(group, 605, 605)))
			unnumbered := func(id string) []link.Submission {
				return []link.Submission{submission(group + "/" + group + ":" + id)}
			}
			batch = slices.Concat(batch, numbers(group, 1, 1), unnumbered("x"), numbers(group, 601, 601), unnumbered("y"), unnumbered("z"))
		}
		n.check(n.submit(batch))
		n.powerCut()
		synctest.Wait()
		got := ids(n.drain("b"))
		for _, group := range groups {
			own := slices.DeleteFunc(slices.Clone(got), func(id string) bool { return !strings.HasPrefix(id, group+":") })
			want := series(group+":%d", 604)[1:]
			want = slices.Insert(want, 600, group+":x")
			n.want(own, append(want, group+":y", group+":z")...)
		}
		n.verify()
	})
}

func TestNumberWhoseTurnHasComeFollowsTheUnnumberedMessagesBeforeIt(t *testing.T) {
	run(t, routed(engine.Mailbox), func(_ *testing.T, n *node) {
		n.check(n.submit(numbers("g", 2, 502)))
		batch, want := numbers("g", 1, 1), series("g:%d", 503)[1:]
		for _, id := range series("u%d", 5000) {
			batch = append(batch, submission("g/"+id))
			want = append(want, id)
		}
		n.check(n.submit(batch))
		// These come between the steps that release the others.
		for number := uint64(503); number < 520; number++ {
			n.check(n.submit(numbers("g", number, number)))
			want = append(want, fmt.Sprintf("g:%d", number))
		}
		synctest.Wait()
		n.want(ids(n.drain("b")), want...)
		n.verify()
	})
}
