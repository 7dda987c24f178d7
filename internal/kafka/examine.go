package kafka

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/relay/relay/internal/checkup"
)

// Needs are what a node's configuration asks of its cluster.
type Needs struct {
	// Links have the topics that they are known to write; one without takes its recipients' names.
	Links   []LinkOptions
	Peers   []PeerOptions
	Sources []string
	// Member gives the topics of a cluster's member, with their partitions.
	Member map[string]int32
}

type examination struct {
	*checkup.Report
	cluster *Cluster
	client  *kgo.Client
}

// Examine checks the cluster's settings, and the user's rights. It writes no record, creates no topic
// and takes no transactional id, so it is safe beside the node.
func (c *Cluster) Examine(ctx context.Context, node string, needs Needs, r *checkup.Report) {
	client, err := c.connect(ctx)
	switch {
	case errors.Is(err, kerr.SaslAuthenticationFailed), errors.Is(err, kerr.UnsupportedSaslMechanism), errors.Is(err, kerr.IllegalSaslState):
		r.Fail("check the mechanism, username and password in kafka.sasl", "%v", err)
		return
	case err != nil:
		r.Fail(checkup.MendDial(err, "kafka.brokers", "kafka.tls")+"; a broker may also need kafka.sasl", "%v", err)
		return
	}
	defer client.Close()
	x := examination{r, c, client}
	if !x.brokers(ctx) {
		return
	}
	if len(needs.Links)+len(needs.Peers)+len(needs.Member) > 0 {
		if weak, err := weakTransactions(ctx, client); err != nil {
			x.fault(err)
		} else if weak != nil {
			r.Warn(weak.mend, "%s", weak.text)
		}
		x.written(ctx, c.stateTopic(), 1, 0, stateSettings(), kmsg.ACLOperationRead, kmsg.ACLOperationWrite)
	}
	for _, l := range needs.Links {
		x.transactionalID(ctx, node, url.PathEscape(l.Name))
		if l.Topic == "" {
			r.Skip("route %q writes to topics that are named after its recipients", l.Name)
		} else {
			x.written(ctx, l.Topic, l.Partitions, l.PinPartitions, nil, kmsg.ACLOperationWrite)
		}
	}
	for _, p := range needs.Peers {
		x.transactionalID(ctx, node, peerSegment(p.Name))
		x.peerTopic(p.Send, x.written(ctx, p.Send, p.Partitions, p.PinPartitions, nil, kmsg.ACLOperationWrite))
		x.read(ctx, p.Receive, fmt.Sprintf("start peer %q, which creates it, or create it yourself", p.Name))
	}
	if len(needs.Member) > 0 {
		x.transactionalID(ctx, node, frontSegment)
	}
	for _, topic := range slices.Sorted(maps.Keys(needs.Member)) {
		x.written(ctx, topic, needs.Member[topic], 0, keptSettings(), kmsg.ACLOperationRead, kmsg.ACLOperationWrite, kmsg.ACLOperationDelete)
	}
	for _, topic := range needs.Sources {
		x.read(ctx, topic, "create it, or correct the source's topic")
	}
}

func (x examination) fault(err error) {
	x.Fail("see the brokers' logs, and run doctor again", "%v", err)
}

// brokers dials each broker by the address that it advertises, and reports whether all answer.
func (x examination) brokers(ctx context.Context) bool {
	request := kmsg.NewPtrMetadataRequest()
	request.Topics = []kmsg.MetadataRequestTopic{}
	response, err := request.RequestWith(ctx, x.client)
	if err != nil {
		x.fault(err)
		return false
	}
	before := len(x.Findings)
	for _, broker := range response.Brokers {
		if _, err := x.client.Broker(int(broker.NodeID)).Request(ctx, kmsg.NewPtrApiVersionsRequest()); err != nil {
			x.Fail(checkup.MendDial(err, "the broker's advertised.listeners", "kafka.tls"), "broker %d, at port %d of %s: %v", broker.NodeID, broker.Port, broker.Host, err)
		}
	}
	if len(x.Findings) > before {
		return false
	}
	x.Pass("every broker answers (%d)", len(response.Brokers))
	return true
}

// transactionalID asks to abort the transaction of a producer that does not exist. A broker checks the
// right to write first, and then finds nothing to end. Taking the id would fence the running link.
func (x examination) transactionalID(ctx context.Context, node, segment string) {
	request := kmsg.NewPtrEndTxnRequest()
	request.TransactionalID, request.ProducerID = transactionalID(node, segment), math.MaxInt64
	response, err := request.RequestWith(ctx, x.client)
	if err == nil {
		err = kerr.ErrorForCode(response.ErrorCode)
	}
	switch id := request.TransactionalID; {
	case err == nil, errors.Is(err, kerr.InvalidProducerIDMapping), isFenced(err):
		x.Pass("transactional id %q may be written", id)
	case isDenied(err):
		x.Fail(x.grant("Write", fmt.Sprintf("--transactional-id %s --resource-pattern-type prefixed", transactionalID(node, ""))), "transactional id %q may not be written", id)
	default:
		x.Fail("check that the cluster has as many brokers as its transaction.state.log.replication.factor", "transactional id %q: %v", id, err)
	}
}

func (x examination) grant(operation, resource string) string {
	user := "NAME"
	if x.cluster.SASL != nil {
		user = x.cluster.SASL.User
	}
	return fmt.Sprintf("kafka-acls --add --allow-principal User:%s --operation %s %s", user, operation, resource)
}

var operationNames = map[kmsg.ACLOperation]string{kmsg.ACLOperationRead: "Read", kmsg.ACLOperationWrite: "Write", kmsg.ACLOperationDelete: "Delete"}

// lookUp checks the rights on a topic. It leaves a missing topic to the caller, and reports any other error.
func (x examination) lookUp(ctx context.Context, name string, operations ...kmsg.ACLOperation) (topic, error) {
	t, err := describeTopic(ctx, x.client, name)
	if err != nil && !isDenied(err) {
		if !errors.Is(err, kerr.UnknownTopicOrPartition) {
			x.fault(err)
		}
		return t, err
	}
	for _, operation := range operations {
		switch right := operationNames[operation]; {
		case err != nil || t.denies(operation):
			x.Fail(x.grant(right, "--topic "+name), "topic %q lacks the right %s", name, right)
		case t.rights <= 0:
			x.Skip("the broker does not say whether topic %q has the right %s", name, right)
		default:
			x.Pass("topic %q has the right %s", name, right)
		}
	}
	return t, err
}

func (x examination) read(ctx context.Context, name, mendMissing string) {
	if _, err := x.lookUp(ctx, name, kmsg.ACLOperationRead); errors.Is(err, kerr.UnknownTopicOrPartition) {
		x.Fail(mendMissing, "topic %q does not exist", name)
	}
}

// written returns the topic's settings, if it exists and they may be seen.
func (x examination) written(ctx context.Context, name string, partitions, pinned int32, create map[string]string, operations ...kmsg.ACLOperation) map[string]string {
	t, err := x.lookUp(ctx, name, operations...)
	if errors.Is(err, kerr.UnknownTopicOrPartition) {
		x.creatable(ctx, name, cmp.Or(partitions, pinned, DefaultPartitions), create)
	}
	if err != nil {
		return nil
	}
	if pinned > t.partitions {
		x.Fail("add partitions, or lower pin_partitions", "topic %q has %d partitions, but its groups are pinned to %d", name, t.partitions, pinned)
	}
	settings, err := topicSettings(ctx, x.client, name)
	if isDenied(err) {
		x.Warn(x.grant("DescribeConfigs", "--topic "+name), "the size limit and safety of topic %q cannot be checked", name)
	} else if err != nil {
		x.fault(err)
	}
	for _, weak := range x.cluster.weaknesses(t, settings) {
		x.Warn(weak.mend, "%s", weak.text)
	}
	return settings
}

func (x examination) creatable(ctx context.Context, name string, partitions int32, settings map[string]string) {
	switch err := x.cluster.createTopic(ctx, x.client, name, partitions, settings, onlyValidate); {
	case err == nil:
		x.Skip("topic %q does not exist yet: the node can create it, and its rights and settings can be checked then", name)
	case errors.Is(err, errNotCreated):
		x.Fail("create it, or set kafka.create_topics to true", "topic %q: %v", name, err)
	case isDenied(err):
		x.Fail("create it, or: "+x.grant("Create", "--topic "+name), "topic %q does not exist, and lacks the right Create", name)
	default:
		x.Fail("create it yourself, or change kafka.replication or partitions", "topic %q does not exist, and cannot be created: %v", name, err)
	}
}

func (x examination) peerTopic(name string, settings map[string]string) {
	if strings.Contains(settings["cleanup.policy"], "compact") {
		x.Fail(alter(name, "cleanup.policy=delete"), "topic %q is compacted, which would drop all but the last message of a group", name)
	}
	if limit, err := strconv.Atoi(settings["max.message.bytes"]); err == nil && limit < minPeerRecordBytes {
		x.Fail(alter(name, fmt.Sprint("max.message.bytes=", defaultRecordBytes)), "topic %q takes records of %d bytes, and a peer's needs %d", name, limit, minPeerRecordBytes)
	}
}
