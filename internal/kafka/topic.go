package kafka

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// CheckTopic reports why Kafka would not take name for a topic of a user's, in words that follow the name.
func CheckTopic(name string) error {
	const allowed = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-"
	switch {
	case name == "" || len(name) > 249 || strings.Trim(name, allowed) != "" || name == "." || name == "..":
		return errors.New("is no Kafka topic name: use 1 to 249 of a-z, A-Z, 0-9, '.', '_' and '-'")
	case strings.HasPrefix(name, "__"):
		return errors.New("begins with __, as only Kafka's own topics do")
	}
	return nil
}

// An identity tells a topic from an earlier one of the same name, and from its namesake in another cluster.
type identity struct {
	Cluster string `json:"cluster"`
	// TopicID is empty before Kafka 2.8.
	TopicID string `json:"topic_id"`
}

// matches allows for a cluster that gave its topics ids when it was upgraded.
func (i identity) matches(now identity) bool {
	return i.Cluster == now.Cluster && (i.TopicID == now.TopicID || i.TopicID == "")
}

// topicID gives an id as Kafka's tools print it.
func topicID(id [16]byte) string {
	if id == [16]byte{} {
		return ""
	}
	return base64.RawURLEncoding.EncodeToString(id[:])
}

// A topic is what the cluster said of one.
type topic struct {
	identity
	name       string
	partitions int32
	replicas   int
	// leaderless says that some partition has no leader.
	leaderless bool
	// rights has a bit for each operation that the user may do. It is not positive if the broker did not say.
	rights int32
}

func (t topic) denies(operation kmsg.ACLOperation) bool {
	return t.rights > 0 && t.rights&(1<<operation) == 0
}

// describeTopic never has a broker create the topic, whatever its auto.create.topics.enable.
func describeTopic(ctx context.Context, client *kgo.Client, name string) (topic, error) {
	request := kmsg.NewPtrMetadataRequest()
	request.Topics = []kmsg.MetadataRequestTopic{{Topic: &name}}
	request.IncludeTopicAuthorizedOperations = true
	response, err := request.RequestWith(ctx, client)
	switch {
	case err != nil:
	case len(response.Topics) != 1:
		err = fmt.Errorf("the broker described %d topics", len(response.Topics))
	case response.Topics[0].ErrorCode != 0:
		err = kerr.ErrorForCode(response.Topics[0].ErrorCode)
	case len(response.Topics[0].Partitions) == 0:
		err = kerr.LeaderNotAvailable
	}
	if err != nil {
		return topic{}, fmt.Errorf("looking up topic %q: %w", name, err)
	}
	found := response.Topics[0]
	t := topic{
		identity:   identity{TopicID: topicID(found.TopicID)},
		name:       name,
		partitions: int32(len(found.Partitions)),
		replicas:   len(found.Partitions[0].Replicas),
		leaderless: slices.ContainsFunc(found.Partitions, func(p kmsg.MetadataResponseTopicPartition) bool { return p.Leader < 0 }),
		rights:     found.AuthorizedOperations,
	}
	if response.ClusterID != nil {
		t.Cluster = *response.ClusterID
	}
	return t, nil
}

// existingTopic describes a topic that the user may write to.
func existingTopic(ctx context.Context, client *kgo.Client, name string) (topic, error) {
	t, err := describeTopic(ctx, client, name)
	if err == nil && t.denies(kmsg.ACLOperationWrite) {
		err = fmt.Errorf("writing to topic %q: %w", name, kerr.TopicAuthorizationFailed)
	}
	return t, err
}

// writableTopic is existingTopic, and first creates the topic if it is missing.
func (c *Cluster) writableTopic(ctx context.Context, client *kgo.Client, name string, partitions int32, settings map[string]string) (topic, error) {
	t, err := existingTopic(ctx, client, name)
	if errors.Is(err, kerr.UnknownTopicOrPartition) {
		if err := c.createTopic(ctx, client, name, partitions, settings, forReal); err != nil {
			return topic{}, fmt.Errorf("creating topic %q: %w", name, err)
		}
		// Brokers learn of a new topic a moment after it is created.
		for failures := 1; kerr.IsRetriable(err) && sleep(ctx, doubling(5*time.Millisecond, time.Second, failures)) == nil; failures++ {
			t, err = existingTopic(ctx, client, name)
		}
	}
	return t, err
}

func topicSettings(ctx context.Context, client *kgo.Client, name string) (map[string]string, error) {
	described, err := kadm.NewClient(client).DescribeTopicConfigs(ctx, name)
	if err != nil {
		return nil, err
	}
	resource, err := described.On(name, nil)
	if err = errors.Join(err, resource.Err); err != nil {
		return nil, err
	}
	settings := map[string]string{}
	for _, config := range resource.Configs {
		settings[config.Key] = config.MaybeValue()
	}
	return settings, nil
}

// isDenied reports whether Kafka refused for want of an ACL.
func isDenied(err error) bool {
	return errors.Is(err, kerr.TopicAuthorizationFailed) ||
		errors.Is(err, kerr.TransactionalIDAuthorizationFailed) ||
		errors.Is(err, kerr.ClusterAuthorizationFailed)
}
