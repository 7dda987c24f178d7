// Package cluster makes a member of two engines: a front that accepts for any recipient, and a home
// that serves some. Kafka carries the messages between them, and puts the few decisions that members
// share in one order; there is no other consensus.
//
// A recipient's messages always go through the topic of its first home. A move changes only who reads
// them there, so a front that is away or out of date cannot send one astray.
package cluster

import (
	"crypto/tls"
	"net/url"
	"strings"

	"github.com/rs/zerolog"

	"github.com/relay/relay/internal/kafka"
)

// Settings are one member's. The caller has checked them.
type Settings struct {
	// Name begins the names of the cluster's topics.
	Name string
	// Self is this member, and one of Members.
	Self    string
	Members map[string]*url.URL
	// Token is sent to the other members, over TLS if their URLs say so.
	Token string
	TLS   *tls.Config
	// Homes and Partitions found the cluster, and afterwards must agree with it. Zero leaves Partitions open.
	Homes      map[string]string
	Partitions int32
	Kafka      *kafka.Cluster
	Log        zerolog.Logger
}

// Owns reports whether a topic is named like one of a cluster's own.
func Owns(cluster, topic string) bool {
	s := Settings{Name: cluster}
	return topic == s.register().Topic || strings.HasPrefix(topic, s.inboxTopic("")) || strings.HasPrefix(topic, s.outcomeTopic(""))
}

func (s *Settings) register() kafka.Register {
	return kafka.Register{Cluster: s.Kafka, Topic: s.Name + ".register", Log: s.Log}
}

func (s *Settings) inboxTopic(founder string) string  { return s.Name + ".to." + founder }
func (s *Settings) outcomeTopic(member string) string { return s.Name + ".outcomes." + member }
