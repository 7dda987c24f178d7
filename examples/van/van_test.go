package main

import (
	"regexp"
	"strings"
	"testing"

	"github.com/relay/relay/internal/testkit/nodeproc"
)

func TestMain(m *testing.M) {
	defer nodeproc.RemoveBinary()
	m.Run()
}

func TestEveryOrderCrossesTheNetworkOnceThoughTheHubIsKilled(t *testing.T) {
	var out strings.Builder
	if err := run(t.Context(), &out, 200, ""); err != nil {
		t.Fatalf("%v\n%s", err, out.String())
	}
	for _, want := range []string{
		`Kafka is kfake`,
		`Killed the hub with SIGKILL: 100 orders were sent`,
		`(?s)edge +stored.*edge +forwarded.*hub +stored.*hub +forwarded.*inside +stored.*inside +delivered`,
		`Acknowledged 200, received 200 in 200 calls; lost 0, doubled 0, out of order 0, altered 0`,
	} {
		if !regexp.MustCompile(want).MatchString(out.String()) {
			t.Errorf("the output lacks %s:\n%s", want, out.String())
		}
	}
}
