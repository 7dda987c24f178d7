package kafka

import (
	"testing"

	"github.com/relay/relay/internal/checkup"
)

func TestExaminationNamesEachRightOfAMember(t *testing.T) {
	withFake(t, func(t *testing.T, k *testCluster) {
		n, needs := k.node(""), Needs{Member: map[string]int32{k.topic(1): 1}}
		for _, right := range []string{"Read", "Write", "Delete"} {
			expectFinding(t, n, needs, checkup.OK, "has the right "+right)
		}
	})
}
