package lab

import (
	"context"
	"net"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kfake"
)

// KafkaAddress is where nodes find the broker on the lab's network.
const KafkaAddress = "127.0.0.1:9092"

// A Kafka is a broker that kfake imitates.
type Kafka struct {
	*kfake.Cluster
	// power ends the connections that were made since the last Cut.
	power atomic.Pointer[power]
}

type power struct {
	context.Context
	end context.CancelFunc
}

// Kafka starts the broker. Call it before starting a node that uses it.
func (l *Lab) Kafka(options ...kfake.Opt) *Kafka {
	l.t.Helper()
	k := &Kafka{}
	k.Mend()
	var err error
	k.Cluster, err = kfake.NewCluster(append(options, kfake.Ports(9092), kfake.ListenFn(func(network, _ string) (net.Listener, error) {
		socket, err := l.desk.listen(network, KafkaAddress)
		return breakable{socket, k}, err
	}))...)
	if err != nil {
		l.t.Fatal(err)
	}
	l.t.Cleanup(func() {
		k.Cut()
		k.Close()
		time.Sleep(time.Minute) // lets the clients' last timers run out
	})
	return k
}

// Cut breaks every connection to the broker, until Mend.
func (k *Kafka) Cut() { k.power.Load().end() }

// Mend lets nodes connect again.
func (k *Kafka) Mend() {
	ctx, end := context.WithCancel(context.Background())
	k.power.Store(&power{ctx, end})
}

type breakable struct {
	net.Listener
	kafka *Kafka
}

func (b breakable) Accept() (net.Conn, error) {
	conn, err := b.Listener.Accept()
	if err == nil {
		context.AfterFunc(b.kafka.power.Load(), func() { _ = conn.Close() })
	}
	return conn, err
}
