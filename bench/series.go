package main

import (
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"strconv"

	"github.com/relay/relay/internal/testkit/workload"
)

const (
	payloadSize = 1024
	groups      = 1000
)

// A series is the messages of one connection: random ids as long as a UUID, and
// incompressible payloads. No two connections share a group, so each group has an order.
type series struct {
	random  *rand.ChaCha8
	groups  []string
	count   int
	payload [payloadSize]byte
}

func newSeries(seed uint64, connection, connections int) *series {
	var key [32]byte
	binary.BigEndian.PutUint64(key[:], seed)
	binary.BigEndian.PutUint64(key[8:], uint64(connection))
	s := &series{random: rand.NewChaCha8(key)}
	for group := connection; group < groups; group += connections {
		s.groups = append(s.groups, "order-"+strconv.Itoa(group))
	}
	return s
}

// next returns a message whose payload is valid until the next call.
func (s *series) next() workload.Message {
	var id [18]byte
	_, _ = s.random.Read(id[:])
	_, _ = s.random.Read(s.payload[:])
	s.count++
	return workload.Message{ID: fmt.Sprintf("%x", id), Group: s.groups[s.count%len(s.groups)], Payload: s.payload[:]}
}
