package metrics

import (
	"cmp"
	"math"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/relay/relay/internal/engine"
)

// A family is the metrics of one name.
type family struct {
	desc *prometheus.Desc
	kind prometheus.ValueType
}

func gauge(name, help string, labels ...string) family {
	return family{prometheus.NewDesc(name, help, labels, nil), prometheus.GaugeValue}
}

func counter(name, help string, labels ...string) family {
	return family{prometheus.NewDesc(name, help, labels, nil), prometheus.CounterValue}
}

var (
	info           = gauge("relay_info", "Always 1. The labels name the node and its store.", "node", "store")
	ready          = gauge("relay_ready", "1 while the node can accept messages.")
	headroom       = gauge("relay_disk_headroom_bytes", "Free disk space above min_free. Below 0, intake is refused.")
	syncUnderWay   = gauge("relay_journal_sync_under_way_seconds", "How long the present sync has taken so far, or 0.")
	deadLetters    = gauge("relay_dead_letters", "Messages that wait for an operator to retry or discard them.")
	heldGroups     = gauge("relay_held_groups", "Groups that wait behind a failed or retrying message.")
	heldGroupAge   = gauge("relay_held_group_oldest_age_seconds", "How long the group that was held first has been held.")
	failing        = gauge("relay_failing_messages", "Messages that have had attempts without success, and are still tried.")
	gaps           = gauge("relay_gaps", "Groups that wait for a missing number.")
	gapAge         = gauge("relay_gap_oldest_age_seconds", "How long the oldest gap has been open.")
	subscriptions  = gauge("relay_subscriptions", "Subscriptions by their state.", "state")
	reloaded       = gauge("relay_config_last_reload_successful", "0 if the latest reload was refused.")
	certificateEnd = gauge("relay_certificate_expiry_timestamp_seconds", "When a certificate that is in force expires.", "setting")
	authFailures   = counter("relay_auth_failures_total", "Requests that did not prove who made them.", "caller", "credentials")

	deferredRecords  = gauge("relay_deferred_records", "Records that sources have left in Kafka until their recipients have room.")
	deferredAge      = gauge("relay_deferred_oldest_age_seconds", "The age of the oldest of those records.")
	deferredTimeLeft = gauge("relay_deferred_time_left_seconds", "How long until a topic's retention ends for one of those records.")

	linkHealth    = gauge("relay_link_health", "1 for the health that a link or source has, and 0 for the others.", "link", "health")
	linkBacklog   = gauge("relay_link_backlog", "Unsettled messages in a link's queue.", "link")
	linkAge       = gauge("relay_link_oldest_age_seconds", "How long ago the first message in a link's queue was stored.", "link")
	linkAccepted  = counter("relay_link_accepted_total", "New messages for a link.", "link")
	linkDelivered = counter("relay_link_delivered_total", "Messages that a link has brought to their recipient.", "link")
	linkForwarded = counter("relay_link_forwarded_total", "Messages that a peer has taken.", "link")
	linkBytes     = counter("relay_link_bytes_total", "Payload bytes that were delivered or forwarded.", "link")
	linkFailed    = counter("relay_link_failed_total", "Times that a message for a link became a dead letter.", "link")

	accepted   = counter("relay_intake_accepted_total", "New messages from a party, peer or source.", "way")
	intake     = counter("relay_intake_bytes_total", "Payload bytes of new messages.", "way")
	duplicates = counter("relay_intake_duplicates_total", "Messages that the node had already.", "way")
	refused    = counter("relay_intake_refused_total", "Requests that were refused, and messages kept as failed at the door.", "way")
)

type collector struct{ engine *engine.Engine }

// Describe names nothing, which has the registry check each scrape by itself.
func (collector) Describe(chan<- *prometheus.Desc) {}

func (c collector) Collect(metrics chan<- prometheus.Metric) {
	out := scrape(metrics)
	links, linksErr := c.engine.Links()
	summary, summaryErr := c.engine.Summary()
	states, statesErr := c.subscriptionStates()
	// A failed scrape raises an alert, where zeros would clear them all.
	if err := cmp.Or(linksErr, summaryErr, statesErr); err != nil {
		metrics <- prometheus.NewInvalidMetric(info.desc, err)
		return
	}
	out.node(&summary)
	out.add(syncUnderWay, c.engine.SyncUnderWay().Seconds())
	for state, count := range states {
		out.add(subscriptions, float64(count), string(state))
	}
	out.deferred(links, summary.Time)
	for i := range links {
		out.link(&links[i], summary.Time)
	}
	for _, way := range c.engine.WaysIn() {
		out.add(accepted, float64(way.Counts.Accepted), way.Name)
		out.add(intake, float64(way.Counts.Bytes), way.Name)
		out.add(duplicates, float64(way.Counts.Duplicates), way.Name)
		out.add(refused, float64(way.Counts.Refused), way.Name)
	}
}

func (c collector) subscriptionStates() (map[engine.SubscriptionState]int, error) {
	counts := map[engine.SubscriptionState]int{
		engine.SubscriptionActive: 0, engine.SubscriptionBehind: 0, engine.SubscriptionFull: 0, engine.SubscriptionRevoked: 0, engine.SubscriptionFailing: 0,
	}
	paging := engine.Paging{Limit: 1000}
	for {
		page, err := c.engine.Subscriptions("", paging)
		for _, one := range page.Items {
			counts[one.State]++
		}
		if err != nil || page.Next == "" {
			return counts, err
		}
		paging.After = page.Next
	}
}

// settings collects what the engine does not know.
type settings struct{ *Metrics }

func (settings) Describe(chan<- *prometheus.Desc) {}

func (c settings) Collect(metrics chan<- prometheus.Metric) {
	out := scrape(metrics)
	out.add(reloaded, oneIf(!c.reloadFailed.Load()))
	for kind, count := range c.failures.Counts() {
		out.add(authFailures, float64(count), string(kind.Caller), kind.Credentials)
	}
	for setting, expiry := range *c.certificates.Load() {
		out.add(certificateEnd, float64(expiry.Unix()), setting)
	}
}

type scrape chan<- prometheus.Metric

func (s scrape) add(f family, value float64, labels ...string) {
	metric, err := prometheus.NewConstMetric(f.desc, f.kind, value, labels...)
	if err != nil {
		metric = prometheus.NewInvalidMetric(f.desc, err)
	}
	s <- metric
}

func (s scrape) node(n *engine.Summary) {
	s.add(info, 1, n.Node, n.StoreID)
	s.add(ready, oneIf(n.Problem == ""))
	s.add(headroom, float64(n.Headroom))
	s.add(deadLetters, float64(n.DeadLetters))
	s.add(heldGroups, float64(n.HeldGroups))
	s.add(heldGroupAge, age(n.OldestHold, n.Time))
	s.add(failing, float64(n.Failing))
	s.add(gaps, float64(n.Gaps))
	s.add(gapAge, age(n.OldestGap, n.Time))
}

func (s scrape) link(l *engine.LinkStatus, now time.Time) {
	for _, health := range [...]engine.Health{engine.Up, engine.Down, engine.Paused, engine.Stopped} {
		s.add(linkHealth, oneIf(l.Health == health), l.Name, string(health))
	}
	if l.Kind == engine.Source {
		return
	}
	s.add(linkBacklog, float64(l.Backlog), l.Name)
	s.add(linkAge, age(l.Oldest, now), l.Name)
	s.add(linkAccepted, float64(l.Counts.Accepted), l.Name)
	s.add(linkDelivered, float64(l.Counts.Delivered), l.Name)
	s.add(linkForwarded, float64(l.Counts.Forwarded), l.Name)
	s.add(linkBytes, float64(l.Counts.Bytes), l.Name)
	s.add(linkFailed, float64(l.Counts.Failed), l.Name)
}

func (s scrape) deferred(links []engine.LinkStatus, now time.Time) {
	records, oldest, timeLeft := 0.0, 0.0, math.Inf(1)
	for i := range links {
		for _, d := range links[i].Deferred {
			records += float64(d.Records)
			oldest = max(oldest, age(d.Oldest, now))
			if !d.Expires.IsZero() {
				timeLeft = min(timeLeft, d.Expires.Sub(now).Seconds())
			}
		}
	}
	s.add(deferredRecords, records)
	s.add(deferredAge, oldest)
	s.add(deferredTimeLeft, timeLeft)
}

// age is 0 for no time, and for one that a jump of the clock has put in the future.
func age(since, now time.Time) float64 {
	if since.IsZero() {
		return 0
	}
	return max(now.Sub(since).Seconds(), 0)
}

func oneIf(holds bool) float64 {
	if holds {
		return 1
	}
	return 0
}
