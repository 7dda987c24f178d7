package engine_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/engine"
	"github.com/relay/relay/internal/link"
	"github.com/relay/relay/internal/pattern"
)

// unrouted has no route for "b", which is then a topic.
func unrouted(adjust ...func(*engine.Config)) engine.Config {
	config := routed(engine.Mailbox, adjust...)
	config.Routes, config.Subscribing.Retention = config.Routes[1:], time.Hour
	return config
}

func named(name string) engine.SubscriptionChange {
	return engine.SubscriptionChange{SubscriptionRef: engine.SubscriptionRef{Party: "p", Name: name}, Actor: "p"}
}

func into(mailbox string) engine.Definition {
	return engine.Definition{Recipient: "b", Consumer: link.Consumer{Mailbox: mailbox}}
}

func hooked(url string) engine.Definition {
	return engine.Definition{Recipient: "b", Consumer: link.Consumer{Webhook: &link.WebhookConsumer{URL: url}}}
}

func atomically(d engine.Definition) engine.Definition {
	d.Continuity = engine.Continuity{engine.AllDefault: engine.Atomic}
	return d
}

func filtered(d engine.Definition, filter string) engine.Definition {
	d.Filter = filter
	return d
}

func (n *node) subscribe(name string, d engine.Definition) engine.SubscriptionStatus {
	n.t.Helper()
	status, _, err := n.Subscribe(n.t.Context(), named(name), d)
	n.check(err)
	return status
}

func (n *node) subscription(name string) engine.SubscriptionStatus {
	n.t.Helper()
	status, err := n.Subscription(named(name).SubscriptionRef)
	n.check(err)
	return status
}

func (n *node) subscriptions() []engine.SubscriptionStatus {
	page, err := n.Subscriptions("", engine.Paging{})
	n.check(err)
	return page.Items
}

// versions shows each copy as its original's id and its version.
func versions(copies []link.Message) (texts []string) {
	for _, m := range copies {
		texts = append(texts, fmt.Sprint(m.Original, "@", m.SubscriptionVersion))
	}
	return texts
}

func (n *node) wantCopies(mailbox string, want ...string) {
	n.t.Helper()
	n.want(versions(n.drain(mailbox)), want...)
}

// post runs the courier of a subscription's webhook for a while, and returns the originals of what it was given.
func (n *node) post(of engine.ConsumerStatus, verdict link.Verdict, duration time.Duration) (originals []string) {
	ctx, cancel := context.WithTimeout(n.t.Context(), duration)
	defer cancel()
	n.RunCourier(ctx, n.t.Context(), engine.Webhook, strings.TrimPrefix(of.Link, "webhook/"), &receiver{answer: func(m *link.Message) link.Result {
		originals = append(originals, m.Original)
		return link.Result{Verdict: verdict}
	}}, 1)
	return originals
}

func TestSubscriptionCopiesWhatMatchesAndTheRouteStillApplies(t *testing.T) {
	run(t, routed(engine.Mailbox, func(c *engine.Config) { c.Defaults.NotifyDelivery = true }), func(t *testing.T, n *node) {
		n.send("g/before")
		n.subscribe("large", filtered(into("x"), "body.total > 100"))
		n.subscribe("again", into("b"))
		n.send("g/1", carrying(`{"total":500}`))
		n.send("g/2", carrying(`{"total":5}`))
		n.send("g/3", carrying(`<total/>`))
		n.send("g/1", carrying(`{"total":500}`))
		n.powerCut()
		n.wantCopies("x", "1@1")
		n.wantCopies("a")
		if got := n.drain("b"); len(got) != 7 {
			t.Errorf("b got %v, not four messages and a copy of three", ids(got))
		}
		if failures := n.subscription("large").FilterFailures; failures.Count != 1 || failures.Last.ID != "3" {
			t.Errorf("failures: %+v", failures)
		}
		page, err := n.List("a", engine.Query{})
		if n.check(err); len(page.Items) != 4 {
			t.Errorf("the sender sees %d messages", len(page.Items))
		}
	})
}

func TestTopicDeliversByCopyingAfterSequencing(t *testing.T) {
	run(t, unrouted(), func(t *testing.T, n *node) {
		_, err := n.try("g/0")
		n.refused(err, hop.UnknownRecipient)
		n.subscribe("s", into("x"))
		n.send("g/2", numbered(2))
		n.wantCopies("x")
		n.subscribe("s", filtered(into("x"), "envelope.sequence > 0"))
		n.send("g/1", numbered(1))
		n.wantTrail("1", hop.Delivered, "stored", "delivered")
		synctest.Wait() // the message that waited is judged in the background
		n.wantCopies("x", "1@2", "2@2")

		_, err = n.Replay(t.Context(), "admin", ref("1"))
		n.check(err)
		run, err := n.DryRun(t.Context(), "p", "b", `envelope.id == "2" || body == 1`, engine.Paging{Limit: 1})
		if n.check(err); run.Matched != 1 || run.Items[0].ID != "1" || run.Next == "" {
			t.Errorf("dry run: %+v", run)
		}
		run, err = n.DryRun(t.Context(), "p", "b", `envelope.id == "2"`, engine.Paging{After: run.Next})
		if n.check(err); run.Examined != 2 || run.Matched != 1 || run.Next != "" {
			t.Errorf("dry run: %+v", run)
		}
	})
}

func TestDeadLetterIsCopiedOnceWhenItIsRetried(t *testing.T) {
	run(t, unrouted(func(c *engine.Config) { c.Sources = map[string]pattern.List{"in": {"*"}} }), func(t *testing.T, n *node) {
		_, err := n.Accept(t.Context(), link.Request{Way: link.FromSource, Name: "in", Messages: []link.Submission{submission("g/1"), submission("g/2")}})
		n.check(err)
		n.subscribe("s", into("x"))
		n.send("g/3")
		n.check(n.Retry(t.Context(), "admin", ref("2")))
		n.check(n.Retry(t.Context(), "admin", ref("1")))
		n.wantCopies("x", "1@1", "2@1", "3@1")
		if held := n.heldGroups(); len(held) > 0 || n.status("3").State != hop.Delivered {
			t.Errorf("held: %+v", held)
		}
	})
}

func TestAtomicChangeLeavesOldCopiesAndKeepsEachGroupInOrder(t *testing.T) {
	run(t, unrouted(), func(t *testing.T, n *node) {
		n.subscribe("s", atomically(into("x")))
		n.sendAll("g/1", "g/2", "3")
		n.subscribe("s", into("y"))
		n.sendAll("g/4", "h/5", "6")
		n.subscribe("s", into("x"))
		n.send("g/7")
		n.powerCut()
		n.wantCopies("y", "5@2", "6@2")
		n.wantCopies("x", "1@1", "2@1", "3@1")
		n.wantCopies("y", "4@2")
		n.wantCopies("x", "7@3")
		time.Sleep(2 * time.Second)
		if s := n.subscription("s"); len(s.Consumers) != 1 || s.Backlog != 0 || s.BacklogBytes != 0 || s.Copied != 7 {
			t.Errorf("left over: %+v", s)
		}
	})
}

func TestGroupWaitsForItsOldConsumerWhetherOrNotItsCopiesWereCounted(t *testing.T) {
	run(t, unrouted(), func(t *testing.T, n *node) {
		n.subscribe("s", atomically(into("x")))
		n.send("done/1")
		lease := n.pull("x", 1)
		n.send("small/2")
		// A large copy is counted at once, and so are those behind it.
		n.send("large/3", carrying(strings.Repeat("x", 64<<10)))
		n.sendAll("small/4", "behind/5")
		n.ack("x", lease)
		n.verify()
		n.powerCut()

		n.subscribe("s", into("y"))
		n.sendAll("done/6", "small/7", "large/8", "behind/9")
		n.verify()
		n.wantCopies("y", "6@2")
		n.ack("x", n.pull("x", 2))
		n.wantCopies("y", "8@2")
		n.wantCopies("x", "4@1", "5@1")
		n.wantCopies("y", "7@2", "9@2")
		n.verify()
	})
}

func TestCopyThatIsSettledAsItsGroupIsFirstCountedHoldsNothing(t *testing.T) {
	run(t, unrouted(), func(t *testing.T, n *node) {
		old := n.subscribe("s", atomically(hooked("https://old.example/"))).Consumers[0]
		n.send("g/1")
		n.want(n.post(old, link.Retry, 100*time.Millisecond), "1")
		n.subscribe("s", into("y"))
		n.send("g/2")
		n.want(n.post(old, link.Done, time.Minute), "1")
		n.wantCopies("y", "2@2")
		n.verify()
	})
}

func TestUnconstrainedChangeMovesAllButWhatIsLeased(t *testing.T) {
	for _, acknowledged := range []bool{true, false} {
		run(t, unrouted(), func(t *testing.T, n *node) {
			n.subscribe("s", into("x"))
			n.sendAll(append([]string{"g/1", "g/2", "3"}, series("h/h%d", 1200)...)...)
			lease := n.pull("x", 1)
			n.subscribe("s", into("y"))
			n.send("g/4")
			n.powerCut()
			n.wantCopies("x")
			n.wantCopies("y", append([]string{"3@1"}, series("h%d@1", 1200)...)...)
			if acknowledged {
				n.ack("x", lease)
				n.wantCopies("y", "2@1", "4@2")
			} else {
				time.Sleep(engine.DefaultLease + 2*time.Second)
				n.wantCopies("y", "1@1", "2@1", "4@2")
			}
		})
	}
}

func TestBatchInDoubtStaysWithItsTopicUntilKafkaSays(t *testing.T) {
	for mark, want := range map[uint64][]string{0: {"1@1", "2@1"}, 1: {"2@1"}} {
		run(t, unrouted(), func(t *testing.T, n *node) {
			s := n.subscribe("s", engine.Definition{Recipient: "b", Consumer: link.Consumer{Kafka: &link.KafkaConsumer{Topic: "t"}}})
			name := strings.TrimPrefix(s.Consumers[0].Link, "kafka/")
			n.sendAll("g/1", "g/2", "h/3")
			n.check(n.Stream(engine.Kafka, name).Resume(t.Context(), 0))
			_, err := n.Stream(engine.Kafka, name).Next(t.Context(), link.Limit{Messages: 1, Bytes: 1 << 20})
			n.check(err)
			n.subscribe("s", into("x"))
			n.powerCut()
			time.Sleep(time.Minute)
			n.wantCopies("x", "3@1")
			n.check(n.Stream(engine.Kafka, name).Resume(t.Context(), mark))
			if more, err := n.Stream(engine.Kafka, name).Next(t.Context(), link.Limit{Messages: 9, Bytes: 1 << 20}); len(more) > 0 || err != nil {
				t.Errorf("the old topic is given %v, %v", ids(more), err)
			}
			n.wantCopies("x", want...)
		})
	}
}

func TestMendingAURLTriesAtOnce(t *testing.T) {
	run(t, unrouted(), func(t *testing.T, n *node) {
		wrong := hooked("http://wrong")
		wrong.Policy.Retry.Interval = engine.Duration(time.Hour)
		s := n.subscribe("s", wrong)
		n.sendAll("g/1", "g/2")
		n.want(n.post(s.Consumers[0], link.Retry, time.Minute), "1")
		right := hooked("http://right")
		right.Policy = wrong.Policy
		n.want(n.post(n.subscribe("s", right).Consumers[0], link.Done, time.Second), "1", "2")
		if links, _ := n.ConsumerLinks(); len(links) != 1 {
			t.Errorf("links: %+v", links)
		}
	})
}

func TestPolicyFollowsItsContinuity(t *testing.T) {
	for continuity, want := range map[string][]string{engine.Atomic: {"1@1"}, engine.Unconstrained: nil} {
		run(t, unrouted(), func(t *testing.T, n *node) {
			d := into("x")
			n.subscribe("s", d)
			n.send("1")
			d.Policy.Expiry, d.Continuity = engine.Duration(time.Minute), engine.Continuity{engine.SubscriptionPolicy: continuity}
			n.subscribe("s", d)
			n.send("2")
			time.Sleep(2 * time.Minute)
			n.wantCopies("x", want...)
			dead := n.deadLetters()
			for _, id := range dead {
				n.check(n.Retry(t.Context(), "admin", ref(id)))
			}
			if got := n.drain("x"); len(dead) != 2-len(want) || len(got) != len(dead) {
				t.Errorf("%d expired, and %d came after a retry", len(dead), len(got))
			}
		})
	}
}

func TestPausedSubscriptionKeepsItsCopiesAndSharesItsMailbox(t *testing.T) {
	run(t, unrouted(), func(t *testing.T, n *node) {
		n.subscribe("s", into("x"))
		n.sendAll("1", "g/2")
		_, err := n.PauseSubscription(t.Context(), named("s"), true)
		n.check(err)
		n.subscribe("other", into("x"))
		n.sendAll("3", "g/4")
		n.powerCut()
		n.wantCopies("x", "3@1", "4@1")
		_, err = n.Unsubscribe(t.Context(), named("s"), false)
		n.refused(err, hop.Conflict)
		_, err = n.PauseSubscription(t.Context(), named("s"), false)
		n.check(err)
		n.wantCopies("x", "1@1", "2@1", "4@1", "3@1")
	})
}

func TestDeletingDeliversWhatWaitsUnlessToldToDiscard(t *testing.T) {
	run(t, routed(engine.Mailbox), func(t *testing.T, n *node) {
		n.subscribe("kept", into("x"))
		n.subscribe("dropped", into("y"))
		n.sendAll(series("g/%d", 600)...)
		refused := n.pull("y", 1)
		n.ack("y", refused, refused.Messages[0].ID)
		kept, err := n.Unsubscribe(t.Context(), named("kept"), false)
		n.check(err)
		dropped, err := n.Unsubscribe(t.Context(), named("dropped"), true)
		if n.check(err); kept.Waiting != 600 || dropped.Discarded != 600 {
			t.Errorf("%+v, %+v", kept, dropped)
		}
		n.send("g/late")
		n.powerCut()
		if left := n.subscriptions(); len(left) != 1 || left[0].State != engine.SubscriptionDeleted {
			t.Errorf("listed: %+v", left)
		}
		// One pull only: the mailbox may go with the last copy.
		last := n.pull("x", 1000)
		n.want(versions(last.Messages), series("%d@1", 600)...)
		n.ack("x", last)
		if len(n.subscriptions())+len(n.deadLetters())+len(n.heldGroups()) > 0 || n.status(refused.Messages[0].ID).State != hop.Failed {
			t.Errorf("left: %+v %v", n.subscriptions(), n.deadLetters())
		}
	})
}

func TestSubscriberThatNeverReadsMissesVisiblyAndBlocksNobody(t *testing.T) {
	run(t, routed(engine.Mailbox, withRoomForTwoCopies), func(t *testing.T, n *node) {
		n.subscribe("s", into("x"))
		n.sendAll("1", "2", "3", "4")
		n.want(ids(n.drain("b")), "1", "2", "3", "4")
		if s := n.subscription("s"); s.State != engine.SubscriptionFull || s.OverQuota.Count != 2 || s.OverQuota.First.ID != "3" || s.OverQuota.Last.ID != "4" {
			t.Errorf("%+v", s)
		}
		n.wantTrail("3", hop.Delivered, "stored", "not-copied:QuotaExceeded", "delivered")
		n.wantCopies("x", "1@1", "2@1")
		n.send("5")
		n.wantCopies("x", "5@1")
	})
}

func TestCopyThatComesBackIsRefused(t *testing.T) {
	run(t, unrouted(), func(t *testing.T, n *node) {
		n.subscribe("s", into("x"))
		n.send("1")
		_, err := n.try("2", func(s *link.Submission) { s.CopyID = n.drain("x")[0].ID })
		n.refused(err, hop.RoutingLoop)
		n.send("3", func(s *link.Submission) { s.CopyID = "the copy of another node" })
	})
}

func TestCopiesStayWhenTheirMailboxsRouteMoves(t *testing.T) {
	run(t, routed(engine.Mailbox), func(t *testing.T, n *node) {
		n.subscribe("s", into("b"))
		n.sendAll("g/1", "g/2")
		n.check(n.restartWith(routed(engine.Webhook)))
		var r receiver
		n.deliverTo(&r, time.Second)
		n.want(r.got(""), "1", "2")
		n.wantCopies("b", "1@1", "2@1")
	})
}

func TestFilterRunsOffTheWriterAndAChangeMeanwhileJudgesAgain(t *testing.T) {
	var entered, proceed chan struct{}
	run(t, unrouted(func(c *engine.Config) {
		c.Subscribing.Compile = func(text string) (link.Filter, error) {
			return func(*link.Candidate) (bool, error) {
				if text == "slow" {
					close(entered)
					<-proceed
				}
				return text != "slow", nil
			}, nil
		}
	}), func(t *testing.T, n *node) {
		entered, proceed = make(chan struct{}), make(chan struct{})
		n.subscribe("s", filtered(into("x"), "slow"))
		go func() {
			<-entered
			_, _, _ = n.Subscribe(t.Context(), named("s"), filtered(into("x"), "quick"))
			close(proceed)
		}()
		n.send("1")
		n.want(versions(n.collect("x", 1)), "1@2")
	})
}
