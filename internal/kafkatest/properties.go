package kafkatest

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

// The user of a secure cluster who may do anything.
const (
	SuperUser     = "admin"
	SuperPassword = "admin-password"
)

func (c *Cluster) writeProperties(b *broker) error {
	if err := os.MkdirAll(b.dir, 0o750); err != nil {
		return err
	}
	properties := c.commonProperties(b)
	if c.options.Secure {
		secure, err := c.secureProperties(b)
		if err != nil {
			return err
		}
		maps.Copy(properties, secure)
	}
	maps.Copy(properties, c.options.Properties)

	var file strings.Builder
	for _, name := range slices.Sorted(maps.Keys(properties)) {
		fmt.Fprintf(&file, "%s=%s\n", name, properties[name])
	}
	return os.WriteFile(b.propertiesFile(), []byte(file.String()), 0o600)
}

func (c *Cluster) commonProperties(b *broker) map[string]string {
	const listeners = "CLIENT://%s,INTERNAL://%s,CONTROLLER://%s"
	var voters []string
	for _, voter := range c.brokers {
		voters = append(voters, fmt.Sprintf("%d@%s", voter.id, voter.controller))
	}
	replicas := min(3, len(c.brokers))
	inSync := max(1, replicas-1)
	return map[string]string{
		"node.id":                        strconv.Itoa(b.id),
		"process.roles":                  "broker,controller",
		"log.dirs":                       filepath.Join(b.dir, "data"),
		"listeners":                      fmt.Sprintf(listeners, b.client, b.internal, b.controller),
		"advertised.listeners":           fmt.Sprintf(listeners, c.Addrs[b.id], b.internal, b.controller),
		"listener.security.protocol.map": "CLIENT:PLAINTEXT,INTERNAL:PLAINTEXT,CONTROLLER:PLAINTEXT",
		"inter.broker.listener.name":     "INTERNAL",
		"controller.listener.names":      "CONTROLLER",
		"controller.quorum.voters":       strings.Join(voters, ","),

		"default.replication.factor":                       strconv.Itoa(replicas),
		"offsets.topic.replication.factor":                 strconv.Itoa(replicas),
		"transaction.state.log.replication.factor":         strconv.Itoa(replicas),
		"share.coordinator.state.topic.replication.factor": strconv.Itoa(replicas),
		"min.insync.replicas":                              strconv.Itoa(inSync),
		"transaction.state.log.min.isr":                    strconv.Itoa(inSync),
		"share.coordinator.state.topic.min.isr":            strconv.Itoa(inSync),

		// The rest only shortens waits and saves memory.
		"offsets.topic.num.partitions":         "1",
		"transaction.state.log.num.partitions": "1",
		"group.initial.rebalance.delay.ms":     "0",
		"broker.heartbeat.interval.ms":         "500",
		"broker.session.timeout.ms":            "6000",
		"log.cleaner.dedupe.buffer.size":       "8388608",
	}
}

// secureProperties guards the clients' listener. Brokers still talk to one
// another in plaintext, as ANONYMOUS, on ports that no client is told of.
func (c *Cluster) secureProperties(b *broker) (map[string]string, error) {
	keystore := filepath.Join(b.dir, "keystore.pem")
	if err := c.writeKeystore(keystore); err != nil {
		return nil, err
	}
	var passwords strings.Builder
	for user, password := range c.users() {
		fmt.Fprintf(&passwords, " user_%s=%q", user, password)
	}
	const (
		plainLogin = "org.apache.kafka.common.security.plain.PlainLoginModule required"
		scramLogin = "org.apache.kafka.common.security.scram.ScramLoginModule required;"
	)
	return map[string]string{
		"listener.security.protocol.map": "CLIENT:SASL_SSL,INTERNAL:PLAINTEXT,CONTROLLER:PLAINTEXT",
		"ssl.keystore.type":              "PEM",
		"ssl.keystore.location":          keystore,
		"sasl.enabled.mechanisms":        "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512",
		"authorizer.class.name":          "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
		"super.users":                    "User:" + SuperUser + ";User:ANONYMOUS",

		"listener.name.client.plain.sasl.jaas.config":         plainLogin + passwords.String() + ";",
		"listener.name.client.scram-sha-256.sasl.jaas.config": scramLogin,
		"listener.name.client.scram-sha-512.sasl.jaas.config": scramLogin,
	}, nil
}

func (c *Cluster) writeKeystore(path string) error {
	certificate, err := c.Authority.Create("kafka")
	if err != nil {
		return err
	}
	var keystore []byte
	for _, file := range []string{certificate.KeyFile, certificate.CertFile} {
		block, err := os.ReadFile(file)
		if err != nil {
			return err
		}
		keystore = append(keystore, block...)
	}
	return os.WriteFile(path, keystore, 0o600)
}

func (c *Cluster) users() map[string]string {
	users := map[string]string{SuperUser: SuperPassword}
	maps.Copy(users, c.options.Users)
	return users
}

// scramArguments tells the storage tool of the users, since SCRAM credentials
// live in the cluster's metadata and not in its settings.
func (c *Cluster) scramArguments() (args []string) {
	if !c.options.Secure {
		return nil
	}
	for user, password := range c.users() {
		for _, mechanism := range []string{"SCRAM-SHA-256", "SCRAM-SHA-512"} {
			args = append(args, "--add-scram", fmt.Sprintf("%s=[name=%s,password=%s]", mechanism, user, password))
		}
	}
	return args
}
