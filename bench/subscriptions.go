package main

import (
	"context"
	"fmt"
	"net/http"
	"strings"
)

const (
	subscribed, unsubscribed = "1,000 subscriptions", "no subscriptions"
	tenMatching, oneMatching = "10 subscriptions", "1 subscription"

	copyRate metric = "copies/s"

	subscriberToken = "token-of-the-benchmark-subscriber"
	// subscriberParty goes on with the parties.
	subscriberParty = "  subscriber: {token: " + subscriberToken + ", may_read: ['*'], subscriptions: {max: 1000}}\n"
)

var otherSubscriptions = scenario{
	name: "other-subscriptions", about: "Intake, beside 1,000 subscriptions on other recipients",
	setUp: among(
		contender{subscribed, intake(startBeside(1000), fullLoad, 1)},
		contender{unsubscribed, intake(startBeside(0), fullLoad, 1)},
	),
	targets: []target{ratio(cost, subscribed, unsubscribed).atMost(1.05)},
}

var fanOut = scenario{
	name: "fan-out", about: "Copies through a mailbox for each matching subscription",
	setUp:   among(contender{tenMatching, copies(10)}, contender{oneMatching, copies(1)}),
	targets: []target{ratio(copyRate, tenMatching, oneMatching).atLeast(3)},
}

// subscribe makes a subscription, and returns the node as the reader of its mailbox sees it.
func (n *node) subscribe(ctx context.Context, to string, number int) (*node, error) {
	reader := *n
	reader.mailbox, reader.token = fmt.Sprint("copies-", number), subscriberToken
	body := fmt.Sprintf(`{"recipient":%q,"filter":"envelope.group.startsWith('order-') && envelope.size > %d","consumer":{"mailbox":%q}}`, to, number, reader.mailbox)
	return &reader, call(ctx, http.MethodPut, n.URL+"/v1/subscriptions/"+reader.mailbox, subscriberToken, strings.NewReader(body), nil)
}

func startBeside(subscriptions int) starter {
	return func(ctx context.Context, t *trial) (server, error) {
		n, err := t.startNode(ctx, "relay", subscriberParty+toMailbox)
		for i := 0; err == nil && subscriptions > 0 && i < scaled(t.settings, subscriptions); i++ {
			_, err = n.subscribe(ctx, fmt.Sprint("other-", i), i)
		}
		if err != nil {
			return server{}, err
		}
		return n.server(postSingles(n.address, "")), nil
	}
}

// copies sends to a recipient that has no route, while the mailbox of each subscription is read.
func copies(subscriptions int) measurement {
	return func(ctx context.Context, t *trial) (figures, error) {
		n, err := t.startNode(ctx, "relay", subscriberParty+"routes:\n  - {to: 'copies-*', mailbox: {}}\n")
		if err != nil {
			return nil, err
		}
		sent, readers, taken := newLedger(t.seed, usualGroups), map[*node]*ledger{}, figures{}
		arrivals := func() (sum float64, _ error) {
			for _, l := range readers {
				sum += float64(l.received.Load())
			}
			return sum, nil
		}
		work := func(ctx context.Context) error {
			rates, err := t.rates(ctx, singles(sent, postSingles(n.address, ""), fullLoad), n, arrivals, sent.acknowledgements)
			if err == nil {
				taken[copyRate], taken[rate] = rates[0], rates[1]
			}
			return err
		}
		for i := range subscriptions {
			reader, err := n.subscribe(ctx, recipient, i)
			if err != nil {
				return nil, err
			}
			l, inner := newLedger(t.seed, usualGroups), work
			readers[reader], work = l, func(ctx context.Context) error { return reader.reading(ctx, l, inner) }
		}
		if err := work(ctx); err != nil {
			return nil, err
		}
		for reader, l := range readers {
			l.acknowledged.Store(sent.acknowledged.Load())
			if err := reader.drain(ctx, l); err != nil {
				return nil, fmt.Errorf("%s: %w", reader.mailbox, err)
			}
		}
		return taken, nil
	}
}
