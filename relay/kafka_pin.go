package relay

import (
	"cmp"
	"slices"

	"github.com/relay/relay/relay/internal/settings"
)

// checkPins refuses routes to one topic that disagree on pin_partitions. A topic has one pin, so the
// setting of one route would move the groups of the other.
func (p *plan) checkPins(at settings.Field) {
	for i, route := range p.config.Routes {
		// Of any two routes to one topic, at least one names it.
		if route.Kafka == nil || route.Kafka.Topic == "" {
			continue
		}
		for _, other := range p.routesToTopic(route.Kafka.Topic) {
			if p.config.Routes[other].Kafka.PinPartitions != route.Kafka.PinPartitions {
				at.Index(i).Key("kafka").Fail("must have the same pin_partitions as routes[%d], which also writes to the topic %q: a new pin moves the groups of both", other, route.Kafka.Topic)
				break
			}
		}
	}
}

// routesToTopic returns the indexes of the routes that can write to a topic.
func (p *plan) routesToTopic(topic string) (found []int) {
	ofName := p.routeIndex(topic)
	for i, route := range p.config.Routes {
		if route.Kafka == nil {
			continue
		}
		// A topic that is barred only for its copies still has the route's pin, which its subscriptions follow.
		guarded := slices.Contains(p.engine.Routes[i].Barred, topic) && slices.Contains(p.guardedTopics(), topic)
		byName := route.Kafka.Topic == "" && i == ofName && !guarded
		if byName || route.Kafka.Topic == topic {
			found = append(found, i)
		}
	}
	return found
}

// pinOf returns the pin_partitions that the routes give a topic, or zero.
func (p *plan) pinOf(topic string) int32 {
	routes := p.routesToTopic(topic)
	if len(routes) == 0 {
		return 0
	}
	return int32(p.config.Routes[routes[0]].Kafka.PinPartitions)
}

// partitionsOf returns the most partitions that a route which names a topic asks for, or zero.
// All links to that topic go by it, so that its size does not depend on which of them creates it.
func (p *plan) partitionsOf(topic string) (most int32) {
	for _, route := range p.config.Routes {
		if route.Kafka != nil && cmp.Or(route.Kafka.Topic, route.To) == topic {
			most = max(most, int32(route.Kafka.Partitions))
		}
	}
	return most
}
