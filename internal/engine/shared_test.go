package engine_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/relay/relay/internal/engine"
	"github.com/relay/relay/internal/link"
	"github.com/relay/relay/internal/pattern"
	"github.com/relay/relay/internal/store"
	"github.com/relay/relay/internal/testkit"
	"github.com/relay/relay/journal"
)

func (n *node) sharedPayloads() (count int) {
	n.check(n.Journal.View(func(r *journal.Reader) error {
		count = len(slices.Collect(store.Read(r).SharedPayloads(0)))
		return nil
	}))
	return count
}

func TestManyCopiesShareOnePayloadOrOneFile(t *testing.T) {
	run(t, unrouted(), func(t *testing.T, n *node) {
		for _, name := range series("s%d", 300) {
			n.subscribe(name, into("x"))
		}
		n.send("in-memory", carrying(strings.Repeat("x", link.MaxInline)))
		n.send("in-a-file", n.spool(link.MaxInline+1))
		n.send("small")
		if time.Sleep(time.Minute); n.sharedPayloads() != 1 || n.payloadFiles() != 1 || len(n.drain("x")) != 900 {
			t.Errorf("%d shared payloads and %d files", n.sharedPayloads(), n.payloadFiles())
		}
		if time.Sleep(61 * time.Minute); n.sharedPayloads()+n.payloadFiles() != 0 {
			t.Error("a payload outlives its retention")
		}
	})
}

func TestSharedPayloadLivesExactlyAsLongAsItsLastCopy(t *testing.T) {
	payloadOf := func(id string) string { return strings.Repeat(id+" ", 200) }
	mailboxes := []string{"x", "y", "z"}
	config := unrouted()
	config.Subscribing.Retention = 3 * time.Second
	for _, name := range mailboxes {
		config.Routes = append(config.Routes, engine.Route{To: pattern.Pattern(name), Kind: engine.Mailbox, Name: name, Retention: 3 * time.Second})
	}
	for seed := range testkit.Seeds(5) {
		run(t, config, func(t *testing.T, n *node) {
			random, sent, settled := rand.New(rand.NewPCG(seed, 0)), 0, 0
			pick := func() string { return mailboxes[random.IntN(len(mailboxes))] }
			take := func(mailbox string, refuse bool) {
				lease := n.pull(mailbox, 1+random.IntN(9))
				for _, m := range lease.Messages {
					if data, _ := m.Payload.Bytes(); string(data) != payloadOf(m.Original) {
						t.Fatalf("seed %d: the copy of %s has %.20q", seed, m.Original, data)
					}
				}
				if lease.ID != "" && refuse {
					settled += n.ack(mailbox, lease, lease.Messages[0].ID).Delivered
				} else if lease.ID != "" {
					settled += n.ack(mailbox, lease).Delivered
				}
			}
			for _, name := range mailboxes {
				n.subscribe(name, into(name))
			}
			for range 200 {
				switch dead := n.deadLetters(); random.IntN(12) {
				case 0:
					take(pick(), true)
				case 1:
					if len(dead) > 0 {
						n.check(n.Discard(t.Context(), "admin", ref(dead[0])))
						settled++
					}
				case 2:
					n.subscribe(pick(), into(pick()))
				case 3:
					time.Sleep(2 * time.Second)
				case 4:
					if random.IntN(4) == 0 {
						n.powerCut()
						n.verify()
					}
				case 5, 6, 7:
					take(pick(), false)
				default:
					sent++
					n.send(fmt.Sprint(random.IntN(3), "/", sent), carrying(payloadOf(fmt.Sprint(sent))))
				}
			}
			for round := 0; settled < 3*sent && round < 2000; round++ {
				for _, id := range n.deadLetters() {
					n.check(n.Retry(t.Context(), "admin", ref(id)))
				}
				take(pick(), false)
				time.Sleep(100 * time.Millisecond)
			}
			n.verify()
			if time.Sleep(10 * time.Second); settled != 3*sent || n.sharedPayloads() > 0 {
				t.Errorf("seed %d: %d of %d copies were settled, and %d payloads are left", seed, settled, 3*sent, n.sharedPayloads())
			}
		})
	}
}
