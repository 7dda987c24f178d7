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

	// A record is given the time that it needs at slowestRate, in bytes a second, up to maxSlack. That keeps
	// a transaction within a broker's default transaction.max.timeout.ms.
	slowestRate, maxSlack = 1 << 10, 14 * time.Minute
	// slackMemory is how long slack is kept after a transaction last needed it.
	slackMemory = 10 * time.Minute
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
	// slack is the further time, in whole seconds, that transactions get for a record that cannot be
	// made smaller. It was last needed at slackAt.
	slack   time.Duration
	slackAt time.Time
}

func (p *pace) currentSlack() time.Duration {
	if time.Since(p.slackAt) > slackMemory {
		return 0
	}
	return p.slack
}

// slackRefused follows a broker's refusal of so long a transaction.
func (p *pace) slackRefused() { p.slack = (p.slack * 3 / 4).Truncate(time.Second) }

// transactionBytes is how much the next transaction may hold. It takes one record whatever its size.
func (p *pace) transactionBytes() int64 {
	return max(int64(p.faded()/transactionsPerWindow), firstTransactionBytes>>p.halvings)
}

func (p *pace) faded() float64 {
	return p.recent * math.Exp(-time.Since(p.at).Seconds()/quotaWindow.Seconds())
}

func sizeOf(records []*kgo.Record) (all, largest int) {
	for _, r := range records {
		size := len(r.Key) + len(r.Value)
		for _, header := range r.Headers {
			size += len(header.Key) + len(header.Value)
		}
		all, largest = all+size, max(largest, size)
	}
	return all, largest
}

func (p *pace) committed(records []*kgo.Record, took time.Duration) {
	size, _ := sizeOf(records)
	if took >= writeTimeout {
		p.slackAt = time.Now()
	}
	p.recent = p.faded() + float64(size)
	p.at = time.Now()
	// A small transaction is quick on any line.
	if p.halvings > 0 && took < quickCommit && size >= firstTransactionBytes>>p.halvings/2 {
		p.halvings--
	}
}

func (p *pace) timedOut(records []*kgo.Record) {
	// Halving cannot help a transaction that is mostly one record.
	if size, largest := sizeOf(records); 2*largest > size {
		most := min(time.Duration(largest/slowestRate)*time.Second, maxSlack)
		p.slack = max(p.slack, min(2*p.slack+stepTimeout, most))
		p.slackAt = time.Now()
	}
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
