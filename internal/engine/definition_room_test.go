package engine_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/testkit"
)

func TestDefinitionsOfAllPartiesShareOneBudget(t *testing.T) {
	testkit.Bulky(t)
	// This is larger than a request can be, so that a few fill the budget.
	const size = 1 << 20
	bulky := func(letter string) string { return "http://hook/" + strings.Repeat(letter, size) }
	run(t, unrouted(), func(t *testing.T, n *node) {
		put := func(party, name, url string) error {
			asked := named(name)
			asked.Party = party
			_, _, err := n.Subscribe(t.Context(), asked, hooked(url))
			return err
		}
		stored := 0
		for _, party := range series("p%d", 8) {
			for i := 0; ; i++ {
				if err := put(party, fmt.Sprint(i), bulky("a")); err != nil {
					n.refused(err, hop.Conflict)
					break
				}
				if stored++; stored > 64 {
					t.Fatalf("%d MiB of definitions were taken", stored)
				}
			}
		}
		n.check(put("newcomer", "small", "http://hook/"))
		// A party that is beyond its share can still mend an address, but not add to what it has.
		n.check(put("p0", "0", bulky("b")))
		n.refused(put("p0", "small", "http://hook/"), hop.Conflict)
	})
}
