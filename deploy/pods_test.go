//go:build real

package deploy

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"

	"github.com/relay/relay/internal/testkit"
	"github.com/relay/relay/internal/testkit/partner"
)

const namespace = "b2b"

func helm(t *testing.T, args ...string) *exec.Cmd {
	cmd := inRoot(t, testkit.NeedConda(t, "helm", "kubernetes-helm"), args...)
	cmd.Env = []string{"HOME=" + t.TempDir()} // so that it knows of no cluster
	return cmd
}

// An object has those fields of Kubernetes' objects that the tests follow.
type object struct {
	Kind     string
	Metadata struct{ Name string }
	Data     map[string]string
	Spec     struct {
		Replicas    int
		ServiceName string `yaml:"serviceName"`
		Template    struct{ Spec podSpec }

		ClusterIP string `yaml:"clusterIP"`
		Ports     []struct {
			Port   string
			Target string `yaml:"targetPort"`
		}

		Ingress, Egress []struct {
			From, To []any
			Ports    []struct{ Port string }
		}
	}
}

type podSpec struct {
	Containers []struct {
		Args  []string
		Ports []struct {
			Name string
			Port string `yaml:"containerPort"`
		}
		Mounts []struct {
			Name string
			Path string `yaml:"mountPath"`
		} `yaml:"volumeMounts"`
		Startup   probe `yaml:"startupProbe"`
		Liveness  probe `yaml:"livenessProbe"`
		Readiness probe `yaml:"readinessProbe"`
	}
	Volumes []struct {
		Name      string
		ConfigMap struct{ Name string } `yaml:"configMap"`
		Secret    struct {
			Name string `yaml:"secretName"`
		}
	}
}

type probe struct {
	Get struct{ Path, Port, Scheme string } `yaml:"httpGet"`
}

// A release is what the chart renders.
type release struct {
	t       *testing.T
	objects []object
	// values is the text of its example, whose comments list the keys of each Secret.
	values string
}

// render takes an example's name, or none for the defaults.
func render(t *testing.T, example string, flags ...string) release {
	r := release{t: t, values: "relay-tokens # admin"}
	if example != "" {
		path := chart + "/examples/" + example + ".yaml"
		r.values, flags = read(t, path), append(flags, "--values", path)
	}
	decoder := yaml.NewDecoder(bytes.NewReader(output(t, helm(t, append([]string{"template", "relay", chart, "--namespace", namespace}, flags...)...))))
	for {
		var o object
		err := decoder.Decode(&o)
		if errors.Is(err, io.EOF) {
			return r
		}
		must(t, err)
		r.objects = append(r.objects, o)
	}
}

// find returns the first object of a kind if name is empty.
func (r release) find(kind, name string) object {
	r.t.Helper()
	at := slices.IndexFunc(r.objects, func(o object) bool { return o.Kind == kind && (name == "" || o.Metadata.Name == name) })
	if at < 0 {
		r.t.Fatalf("there is no %s %s", kind, name)
	}
	return r.objects[at]
}

func (r release) pod(ordinal int) string {
	return fmt.Sprintf("%s-%d", r.find("StatefulSet", "").Metadata.Name, ordinal)
}

// port returns what stands in for a pod's port of that name.
func (r release) port(s *stage, ordinal int, name string) string {
	r.t.Helper()
	for _, port := range r.find("StatefulSet", "").Spec.Template.Spec.Containers[0].Ports {
		if port.Name == name {
			return s.address(r.pod(ordinal), port.Port)
		}
	}
	r.t.Fatalf("no port is named %s", name)
	return ""
}

// expose gives a Service a host name, and returns where it leads in one pod.
func (r release) expose(s *stage, service, host string, ordinal int) string {
	port := r.find("Service", service).Spec.Ports[0]
	s.addresses[host+":"+port.Port] = r.port(s, ordinal, port.Target)
	return s.addresses[host+":"+port.Port]
}

func token(key string) string { return "the-secret-of-" + key + "-in-this-test" }

// start runs every pod, and waits for its probes. The authority signs its certificates.
func (r release) start(s *stage, authority *testkit.Authority) {
	r.t.Helper()
	set := r.find("StatefulSet", "").Spec
	spec := set.Template.Spec.Containers[0]
	if r.find("Service", set.ServiceName).Spec.ClusterIP != "None" {
		r.t.Fatal("without a headless Service the pods have no names")
	}
	for i := range set.Replicas {
		for _, port := range spec.Ports {
			s.addresses[fmt.Sprintf("%s.%s.%s.svc:%s", r.pod(i), set.ServiceName, namespace, port.Port)] = r.port(s, i, port.Name)
		}
	}
	for i := range set.Replicas {
		c := s.container(r.pod(i))
		r.mount(c, set.Template.Spec, authority)
		c.runNode(spec.Args, []string{"POD_NAME=" + c.name})
		for _, p := range []probe{spec.Startup, spec.Liveness, spec.Readiness} {
			must(r.t, testkit.Await(s.ctx, func() bool {
				response, err := trusting(authority).Get(strings.ToLower(p.Get.Scheme) + "://" + r.port(s, i, p.Get.Port) + p.Get.Path)
				must(r.t, err)
				return response.Body.Close() == nil && response.StatusCode == http.StatusOK
			}))
		}
	}
}

func (r release) mount(c *container, pod podSpec, authority *testkit.Authority) {
	paths := map[string]string{}
	for _, mount := range pod.Containers[0].Mounts {
		c.mounts, paths[mount.Name] = append(c.mounts, mount.Path), mount.Path
	}
	certificate := authority.Issue(r.t, c.name, "127.0.0.1", "hub.example")
	files := map[string]string{"ca.crt": authority.CertFile, "tls.crt": certificate.CertFile, "tls.key": certificate.KeyFile}
	for _, volume := range pod.Volumes {
		if name := volume.ConfigMap.Name; name != "" {
			for key, text := range r.find("ConfigMap", name).Data {
				c.write(filepath.Join(paths[volume.Name], key), c.localize(text))
			}
			continue
		}
		keys := regexp.MustCompile(volume.Secret.Name + ` # (.*)`).FindStringSubmatch(r.values)
		if keys == nil {
			r.t.Fatalf("the values do not say which keys %s has", volume.Secret.Name)
		}
		for key := range strings.SplitSeq(keys[1], ", ") {
			text := token(key)
			if files[key] != "" {
				pem, err := os.ReadFile(files[key])
				must(r.t, err)
				text = string(pem)
			}
			c.write(filepath.Join(paths[volume.Name], key), text)
		}
	}
}

func trusting(authority *testkit.Authority) *http.Client {
	return &http.Client{Transport: &http.Transport{TLSClientConfig: authority.ClientConfig(), DisableKeepAlives: true}, Timeout: patience}
}

func asParty(name, url string, authority *testkit.Authority) *partner.Client {
	client := partner.New(url, token(name))
	client.HTTP = trusting(authority)
	return client
}
