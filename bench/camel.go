package main

import (
	"context"
	_ "embed"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/relay/relay/internal/kafkatest"
	"github.com/relay/relay/internal/testkit"
)

var (
	//go:embed camel/pom.xml
	camelPOM []byte
	//go:embed camel/Bridge.java
	camelSource []byte
)

// startCamel returns the address of a bridge to the cluster.
func (t *trial) startCamel(ctx context.Context, cluster *kafkatest.Cluster) (string, error) {
	classpath, err := kafkatest.ResolveJars(ctx, camelPOM)
	if err != nil {
		return "", err
	}
	address, err := testkit.ReserveAddress()
	if err != nil {
		return "", err
	}
	source := filepath.Join(t.dir, "Bridge.java")
	if err := os.WriteFile(source, camelSource, 0o600); err != nil {
		return "", err
	}
	_, err = t.start(ctx, exec.Command("java", "-Xms1g", "-Xmx1g", "-XX:+UseParallelGC", "-XX:-UsePerfData",
		"-Dorg.slf4j.simpleLogger.defaultLogLevel=warn", "-Dio.netty.leakDetection.level=disabled", "-cp", classpath,
		source, "http://"+address+"/v1/to/"+recipient, strings.Join(cluster.Addrs, ","), topic), "the bridge is ready")
	return address, err
}
