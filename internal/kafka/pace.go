package kafka

import (
	"context"
	"math"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

const (
	// quotaWindow is the time over which a broker, by default, holds a client's bytes against its quota.
	quotaWindow = 10 * time.Second
	// A transaction holds at most this part of what the link has committed in that time.
	transactionsPerWindow = 4
	// A link that has lately sent nothing starts with firstTransactionBytes, or with less after time-outs.
	firstTransactionBytes, leastTransactionBytes = 512 << 10, 8 << 10
	// quickCommit is a time that shows room for a transaction of twice the size.
	quickCommit = stepTimeout / 8
	// maxThrottle bounds the wait that a broker can ask for.
	maxThrottle = 10 * time.Minute
)

// A pace sizes a link's transactions so that each ends in time, under a broker's quota or on a slow line.
//
// Neither can be asked for its rate. But what has just gone through shows the least that it can be, so a
// quarter of the last ten seconds' bytes takes a few seconds at most. On a fast way that grows with
// every transaction. Its zero value is ready for use, by one goroutine.
type pace struct {
	// recent is the bytes that were committed. They fade with the time since at.
	recent float64
	at     time.Time
	// halvings counts the time-outs that quick commits have not yet made up for.
	halvings int
}

// transactionBytes is how much the next transaction may hold. It takes one record whatever its size.
func (p *pace) transactionBytes() int64 {
	return max(int64(p.faded()/transactionsPerWindow), firstTransactionBytes>>p.halvings)
}

func (p *pace) faded() float64 {
	return p.recent * math.Exp(-time.Since(p.at).Seconds()/quotaWindow.Seconds())
}

func (p *pace) committed(records []*kgo.Record, took time.Duration) {
	size := 0
	for _, r := range records {
		size += len(r.Key) + len(r.Value)
		for _, header := range r.Headers {
			size += len(header.Key) + len(header.Value)
		}
	}
	p.recent = p.faded() + float64(size)
	p.at = time.Now()
	// A small transaction is quick on any line.
	if p.halvings > 0 && took < quickCommit && size >= firstTransactionBytes>>p.halvings/2 {
		p.halvings--
	}
}

func (p *pace) timedOut() {
	p.recent = 0
	if firstTransactionBytes>>p.halvings > leastTransactionBytes {
		p.halvings++
	}
}

// A throttle is the time for which brokers have told a client to send nothing, because it is over its quota.
type throttle struct {
	mu    sync.Mutex
	until time.Time
}

// OnBrokerThrottle implements kgo.HookBrokerThrottle. Brokers before Kafka 2.0 wait before they answer.
func (t *throttle) OnBrokerThrottle(_ kgo.BrokerMetadata, wait time.Duration, afterAnswer bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	until := time.Now().Add(min(wait, maxThrottle))
	if afterAnswer && until.After(t.until) {
		t.until = until
	}
}

// wait returns when the throttle is over. Inside a transaction, the same wait would use up its time.
func (t *throttle) wait(ctx context.Context) error {
	t.mu.Lock()
	left := time.Until(t.until)
	t.mu.Unlock()
	if left > 0 {
		return sleep(ctx, left)
	}
	return ctx.Err()
}
