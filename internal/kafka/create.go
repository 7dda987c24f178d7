package kafka

import (
	"context"
	"errors"
	"fmt"
	"strconv"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// errNotCreated says that a topic is missing, and that the configuration leaves it to the operator.
var errNotCreated = errors.New("it does not exist, and create_topics is off")

// A creation says whether a topic is made, or the cluster is only asked whether it could be.
type creation bool

const forReal, onlyValidate creation = true, false

// createTopic gives a topic three replicas, unless the configuration says otherwise or the cluster is smaller.
//
// The list of brokers cannot tell how large the cluster is, because it leaves out those that are down.
// The controller counts them, so it is asked for three first, and for fewer only once it has refused.
func (c *Cluster) createTopic(ctx context.Context, client *kgo.Client, name string, partitions int32, settings map[string]string, how creation) error {
	if c.NeverCreate {
		return errNotCreated
	}
	create := func(replicas int16) error {
		return requestTopic(ctx, client, name, partitions, replicas, settings, how)
	}
	if c.Replication != 0 {
		return create(c.Replication)
	}
	refused := create(safeReplicas)
	if !errors.Is(refused, kerr.InvalidReplicationFactor) {
		return refused
	}
	brokers, err := countBrokers(ctx, client)
	if err != nil {
		return err
	}
	for replicas := safeReplicas - 1; replicas >= max(brokers, 1); replicas-- {
		refused = create(int16(replicas))
		if !errors.Is(refused, kerr.InvalidReplicationFactor) {
			return refused
		}
	}
	return fmt.Errorf("%w; the cluster has had %d brokers: start those that are down, or set kafka.replication", refused, brokers)
}

// countBrokers counts the brokers that are up or hold a replica of some topic. Kafka with ZooKeeper refuses
// to put a new replica on a broker that is down, and so does any Kafka while the broker is shutting down.
func countBrokers(ctx context.Context, client *kgo.Client) (int, error) {
	// A request that names no topic asks for all.
	response, err := kmsg.NewPtrMetadataRequest().RequestWith(ctx, client)
	if err != nil {
		return 0, fmt.Errorf("counting the brokers: %w", err)
	}
	brokers := map[int32]bool{}
	for _, broker := range response.Brokers {
		brokers[broker.NodeID] = true
	}
	for _, t := range response.Topics {
		for _, partition := range t.Partitions {
			for _, id := range partition.Replicas {
				brokers[id] = true
			}
		}
	}
	return len(brokers), nil
}

func requestTopic(ctx context.Context, client *kgo.Client, name string, partitions int32, replicas int16, settings map[string]string, how creation) error {
	configs := map[string]*string{}
	for key, value := range settings {
		configs[key] = &value
	}
	if replicas >= safeReplicas {
		configs[minInSyncSetting] = new(strconv.Itoa(safeInSync))
	}
	admin := kadm.NewClient(client)
	create := admin.CreateTopics
	if how == onlyValidate {
		create = admin.ValidateCreateTopics
	}
	responses, err := create(ctx, partitions, replicas, configs, name)
	if err != nil {
		return err
	}
	created, err := responses.On(name, func(r *kadm.CreateTopicResponse) error { return r.Err })
	switch {
	case err == nil, errors.Is(err, kerr.TopicAlreadyExists):
		return nil
	case created.ErrMessage != "":
		return fmt.Errorf("%w (%s)", err, created.ErrMessage)
	}
	return err
}
