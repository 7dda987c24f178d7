package kafkatest

import (
	"context"
	"crypto/rand"
	"maps"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/relay/relay/internal/testkit"
)

// BrokersVariable names brokers for Shared: host:port, with commas between.
const BrokersVariable = "RELAY_TEST_BROKERS"

// javaPrograms are what a broker needs, each with its Debian package.
var javaPrograms = map[string]string{"javac": "default-jdk-headless", "mvn": "maven"}

// Start starts a cluster that belongs to the test and ends with it. It does so
// even when BrokersVariable is set, since those brokers are not ours to control.
func Start(t testing.TB, options Options) *Cluster {
	t.Helper()
	NeedJava(t)
	c, err := Launch(t.Context(), options)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if t.Failed() {
			for _, b := range c.brokers {
				t.Logf("the log of broker %d ends:\n%s", b.id, b.process.Tail())
			}
		}
		c.Close()
	})
	return c
}

// NeedJava skips the test, as testkit.Need does, unless a JDK and Maven are installed.
func NeedJava(t testing.TB) {
	t.Helper()
	for _, program := range slices.Sorted(maps.Keys(javaPrograms)) {
		testkit.Need(t, program, javaPrograms[program])
	}
}

// HasJava reports whether NeedJava would let a test run.
func HasJava() bool {
	for program := range javaPrograms {
		if _, err := exec.LookPath(program); err != nil {
			return false
		}
	}
	return true
}

var shared struct {
	inMain  bool
	once    sync.Once
	cluster *Cluster
	err     error
}

// Shared returns the cluster that BrokersVariable names, as it does for all packages under
// make test-real. Otherwise it starts one broker for the tests of this package, whose TestMain
// must call Main. It cannot be controlled. Take topic names from Name.
func Shared(t testing.TB) *Cluster {
	t.Helper()
	if !shared.inMain {
		t.Fatal("kafkatest.Shared needs: func TestMain(m *testing.M) { kafkatest.Main(m) }")
	}
	if brokers := strings.Fields(strings.ReplaceAll(os.Getenv(BrokersVariable), ",", " ")); len(brokers) > 0 {
		return &Cluster{Addrs: brokers}
	}
	NeedJava(t)
	shared.once.Do(func() { shared.cluster, shared.err = Launch(context.Background(), Options{}) })
	if shared.err != nil {
		t.Fatal(shared.err)
	}
	return &Cluster{Addrs: shared.cluster.Addrs}
}

// Main runs the tests, then ends the broker of Shared if one was started.
func Main(m *testing.M) {
	shared.inMain = true
	m.Run()
	if shared.cluster != nil {
		shared.cluster.Close()
	}
}

// Name returns a name for a topic or node that no other test or run has.
func Name(prefix string) string { return prefix + "-" + strings.ToLower(rand.Text()[:10]) }
