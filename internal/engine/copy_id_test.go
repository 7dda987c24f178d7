package engine_test

import (
	"crypto/sha256"
	"encoding/base32"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/engine"
	"github.com/relay/relay/internal/link"
)

// copyID works out the id of a copy of a's message, as a sender could.
func copyID(id, occasion string) string {
	text := func(sum []byte) string { return strings.ToLower(base32.StdEncoding.EncodeToString(sum)) }
	kin, sum := sha256.Sum256([]byte(id)), sha256.Sum256([]byte("a\x00"+id+"\x00"+occasion))
	return "copy-" + text(kin[:5]) + "-" + text(sum[:20])
}

func TestSenderCanNeitherTakeACopysIDNorReadItsTrail(t *testing.T) {
	run(t, routed(engine.Mailbox), func(t *testing.T, n *node) {
		n.subscribe("s", into("x"))
		n.send("first")
		n.want(ids(n.drain("x")), copyID("first", "1"))
		_, err := n.OwnStatus(ref(copyID("first", "1")))
		n.refused(err, hop.NotFound)

		taken := []string{copyID("second", "1")}
		for position := range 10 {
			taken = append(taken, copyID("second", fmt.Sprint("1 ", position)))
		}
		for _, id := range taken {
			// A message that waits for a number takes no position.
			n.send(id, func(s *link.Submission) { s.Group, s.Sequence = id, 2 })
		}
		n.send("second")
		if copies := ids(n.drain("x")); len(copies) != 1 || slices.Contains(taken, copies[0]) {
			t.Errorf("the copies are %v, and the sender's own messages %v", copies, taken)
		}
		n.verify()
	})
}
