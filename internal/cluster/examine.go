package cluster

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"github.com/relay/relay/internal/checkup"
	"github.com/relay/relay/internal/host"
	"github.com/relay/relay/internal/kafka"
)

// Needs returns the topics, with their partitions, that a member is sure to use.
func (s *Settings) Needs() map[string]int32 {
	topics := map[string]int32{s.register().Topic: 1}
	for member := range s.Members {
		topics[s.outcomeTopic(member)] = 1
	}
	topics[s.inboxTopic(s.Self)] = cmp.Or(s.Partitions, kafka.DefaultPartitions)
	return topics
}

// Examine asks each other member how it is, and changes nothing.
func (s *Settings) Examine(ctx context.Context, r *checkup.Report) {
	m := &Member{settings: *s, transport: newTransport(host.From(ctx), s.TLS)}
	defer m.transport.CloseIdleConnections()
	for _, member := range slices.Sorted(maps.Keys(s.Members)) {
		if member == s.Self {
			continue
		}
		switch standing, err := call[Standing](ctx, m, member, opStanding, AskTimeout, struct{}{}); {
		case err != nil:
			r.Warn("start it, or check its URL in cluster.members, cluster.token and cluster.tls", "%v", err)
		case !slices.Contains(standing.Members, s.Self):
			r.Warn("add it there, and reload", "member %q lacks %q in its cluster.members", member, s.Self)
		case standing.Problem != "":
			r.Warn("run doctor there", "member %q says: %s", member, standing.Problem)
		default:
			r.Pass("member %q answers", member)
		}
	}
}
