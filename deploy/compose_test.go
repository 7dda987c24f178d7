//go:build real

package deploy

import (
	"encoding/json"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"

	"github.com/relay/relay/internal/kafkatest"
	"github.com/relay/relay/internal/testkit"
	"github.com/relay/relay/internal/testkit/partner"
)

type composeService struct {
	Build       struct{ Target string }
	Command     []string
	Environment map[string]string
	Volumes     []struct{ Type, Source, Target string }
	Ports       []struct {
		HostIP            string `yaml:"host_ip"`
		Target, Published string
	}
}

// composeServices reads the file with no variable set.
func composeServices(t *testing.T) map[string]composeService {
	cmd := inRoot(t, testkit.NeedConda(t, "docker-compose", "docker-compose"), "--env-file", os.DevNull, "config")
	home := t.TempDir()
	cmd.Env = []string{"HOME=" + home, "DOCKER_HOST=unix://" + filepath.Join(home, "no-engine")}
	var file struct{ Services map[string]composeService }
	must(t, yaml.Unmarshal(output(t, cmd), &file))
	return file.Services
}

func (service composeService) env() (env []string) {
	for name, value := range service.Environment {
		env = append(env, name+"="+value)
	}
	return env
}

func (service composeService) on(s *stage, name string) *container {
	c := s.container(name)
	for _, volume := range service.Volumes {
		c.mounts = append(c.mounts, volume.Target)
	}
	for _, volume := range service.Volumes {
		if volume.Type != "bind" {
			continue
		}
		// Only a folder shows a reload the files that have been replaced.
		files, err := os.ReadDir(volume.Source)
		must(s.t, err)
		for _, file := range files {
			text, err := os.ReadFile(filepath.Join(volume.Source, file.Name()))
			must(s.t, err)
			c.write(filepath.Join(volume.Target, file.Name()), c.localize(string(text)))
		}
	}
	return c
}

func TestComposeIsValidAndPublishesOnlyOnLoopback(t *testing.T) {
	for name, service := range composeServices(t) {
		for _, port := range service.Ports {
			if port.HostIP != "127.0.0.1" {
				t.Errorf("%s offers port %s, with a public token, beyond loopback", name, port.Published)
			}
		}
		for variable, value := range service.Environment {
			if value == "" {
				t.Errorf("%s has no %s", name, variable)
			}
		}
		if target := service.Build.Target; target != "" && !strings.Contains(read(t, "Dockerfile"), " AS "+target+"\n") {
			t.Errorf("the Dockerfile has no stage %q", target)
		}
	}
}

func TestComposeCarriesAnOrderToTheReceiverAndAnInvoiceBack(t *testing.T) {
	t.Parallel()
	services, s := composeServices(t), newStage(t)
	kafkatest.NeedJava(t)
	var defaultCommand []string
	must(t, json.Unmarshal([]byte(regexp.MustCompile(`(?m)^CMD (.*)`).FindStringSubmatch(read(t, "Dockerfile"))[1]), &defaultCommand))

	// The nodes come first, since no service may need another to start.
	kafkaAddress := s.address("kafka", "9092")
	s.address("receiver", "9000")
	published := map[string]string{}
	for _, name := range []string{"edge", "hub"} {
		services[name].on(s, name).runNode(defaultCommand, services[name].env())
		for _, port := range services[name].Ports {
			published[port.Published] = "http://" + s.addresses[name+":"+port.Target]
		}
	}
	acme := partner.New(published["8080"], services["edge"].Environment["ACME_TOKEN"])
	_, err := acme.Send(s.ctx, "orders", order("order-1"))
	must(t, err)

	// These are Kafka's own defaults, which the tests' broker would otherwise lower.
	properties := map[string]string{"transaction.state.log.replication.factor": "3", "transaction.state.log.min.isr": "2"}
	broker := services["kafka"].on(s, "kafka")
	for variable, value := range services["kafka"].Environment {
		properties[strings.ReplaceAll(strings.ToLower(strings.TrimPrefix(variable, "KAFKA_")), "_", ".")] = broker.localize(value)
	}
	kafkatest.Start(t, kafkatest.Options{Address: kafkaAddress, Properties: properties})

	program := filepath.Join(t.TempDir(), "receiver")
	output(t, inRoot(t, "go", "build", "-o", program, "./examples/receiver"))
	service := services["receiver"]
	receiver := service.on(s, "receiver").run(program, service.Command, service.env(), "listening")
	_, err = receiver.AwaitOutput(s.ctx, `group "customer-7", 22 bytes: "the payload of order-1"`)
	must(t, err)
	must(t, acme.AwaitDelivered(s.ctx, "order-1"))

	s.pass(partner.New(published["8090"], services["hub"].Environment["ERP_TOKEN"]), acme, "acme", "invoice-1")
}
