package as4

import (
	"regexp"
	"strconv"
	"strings"

	"github.com/relay/relay/hop"
)

// AS4 has no hop count, and a partner may refuse a message property that its P-Mode lacks. So the count is read from
// the MessageId, which holds the one that the message came with. A hash holds none, and so has the count after it.

// maxCrossings is how often a message may go from one Relay's gateway to another's.
const maxCrossings = 16

// countMark comes between a hash and its count.
const countMark = "-"

// relayID matches the MessageIds that a Relay makes. Its groups are the message's own id, and a hash's count.
var relayID = regexp.MustCompile(`^(?:[\w-]+\.([\w.-]+)|[0-9a-f]{64}(?:` + countMark + `(\d\d?))?(?:` + useMark + `\w+)?)@[0-9a-f]{16}\.relay$`)

// crossings returns how many Relays in a row have sent a message, as far as its MessageId shows.
func crossings(messageID string) int {
	match := relayID.FindStringSubmatch(messageID)
	if match == nil {
		return 0
	}
	if match[1] == "" {
		earlier, _ := strconv.Atoi(match[2]) // no count is zero
		return earlier + 1
	}
	own, _, _ := strings.Cut(match[1], useMark)
	return crossings(unescape(own)) + 1
}

// earlierCrossings returns the count that a message was stored with. It is not taken from the id again,
// since the MessageId of a message that an earlier release has sent must not change.
func earlierCrossings(e *hop.Envelope) int {
	count, _ := strconv.Atoi(e.Properties[crossingsProperty]) // no count is zero
	return min(count, maxCrossings)
}

func checkCrossings(messageID string) error {
	if crossings(messageID) > maxCrossings {
		return hop.Errorf(hop.RoutingLoop, "the message has gone from gateway to gateway more than %d times", maxCrossings)
	}
	return nil
}
