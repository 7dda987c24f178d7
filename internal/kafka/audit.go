package kafka

import (
	"context"
	"fmt"
	"strconv"
	"time"

	"github.com/rs/zerolog"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// Kafka acknowledges before it syncs, so only replication makes a commit durable.
const (
	safeReplicas     = 3
	safeInSync       = 2
	minInSyncSetting = "min.insync.replicas"
)

// auditTopic warns of what in a topic weakens the promise. It returns the topic's settings,
// or none if the user may not see them.
func (c *Cluster) auditTopic(ctx context.Context, client *kgo.Client, log zerolog.Logger, t topic) (map[string]string, error) {
	settings, err := topicSettings(ctx, client, t.name)
	// The broker that is asked may not have heard of a new topic yet.
	for failures := 1; kerr.IsRetriable(err) && sleep(ctx, doubling(5*time.Millisecond, time.Second, failures)) == nil; failures++ {
		settings, err = topicSettings(ctx, client, t.name)
	}
	if isDenied(err) {
		c.warnOnce(log, "the size limit and safety of topic %q cannot be checked: grant DescribeConfigs on it", t.name)
	} else if err != nil {
		return nil, fmt.Errorf("reading the settings of topic %q: %w", t.name, err)
	}
	for _, weak := range c.weaknesses(t, settings) {
		c.warnOnce(log, "%s", weak.text)
	}
	return settings, nil
}

// A weakness is a setting under which the promise does not hold in full.
type weakness struct{ text, mend string }

func alter(topic, setting string) string {
	return fmt.Sprintf("kafka-configs --alter --topic %s --add-config %s", topic, setting)
}

func (c *Cluster) weaknesses(t topic, settings map[string]string) (found []weakness) {
	add := func(mend, format string, args ...any) {
		found = append(found, weakness{fmt.Sprintf(format, args...), mend})
	}
	inSync, err := strconv.Atoi(settings[minInSyncSetting])
	if t.replicas < safeReplicas {
		add(fmt.Sprintf("run %d brokers or more, and add replicas with kafka-reassign-partitions", safeReplicas),
			"topic %q has a replication factor of %d: below %d, a broker's failure can lose delivered messages", t.name, t.replicas, safeReplicas)
	} else if err == nil && inSync < safeInSync {
		add(alter(t.name, fmt.Sprint(minInSyncSetting, "=", safeInSync)),
			"topic %q has %s=%d: below %d, a broker's failure can lose delivered messages", t.name, minInSyncSetting, inSync, safeInSync)
	}
	if settings["unclean.leader.election.enable"] == "true" {
		add(alter(t.name, "unclean.leader.election.enable=false"),
			"topic %q has unclean.leader.election.enable=true: an election can lose delivered messages", t.name)
	}
	if policy, known := settings["cleanup.policy"]; known && t.name == c.stateTopic() && policy != "compact" {
		add(alter(t.name, "cleanup.policy=compact"),
			"state topic %q has cleanup.policy=%s: unless it is compact alone, a quiet link's mark expires and the link stops", t.name, policy)
	}
	return found
}

// weakTransactions finds the protocol in which a delayed request can end the wrong transaction (KIP-890).
func weakTransactions(ctx context.Context, client *kgo.Client) (*weakness, error) {
	response, err := kmsg.NewPtrApiVersionsRequest().RequestWith(ctx, client)
	if err != nil {
		return nil, fmt.Errorf("asking for the cluster's features: %w", err)
	}
	for _, feature := range response.FinalizedFeatures {
		if feature.Name == "transaction.version" && feature.MaxVersionLevel >= 2 {
			return nil, nil
		}
	}
	return &weakness{
		"the cluster's transaction.version is below 2 (Kafka 4.0): a request that the network delays can, rarely, lose or repeat messages",
		"on Kafka 4.0 or later: kafka-features upgrade --feature transaction.version=2",
	}, nil
}
