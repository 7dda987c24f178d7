package ordering_test

import (
	"fmt"
	"time"

	"github.com/relay/relay/ordering"
)

func ExampleGroup() {
	var group ordering.Group
	waiting, now := map[uint64]bool{}, time.Now()
	for _, number := range []uint64{2, 3, 1, 2} {
		release, err := group.Arrive(ordering.Arrival{Sequence: number, Taken: waiting[number]}, ordering.Limits{}, now)
		switch {
		case err != nil:
			fmt.Println(err)
		case !release:
			waiting[number] = true
			fmt.Println(number, "waits for", group.Next())
		default:
			fmt.Println("release", number)
			for waiting[group.Next()] {
				fmt.Println("release", group.Next())
				delete(waiting, group.Next())
				group.Release(now)
			}
		}
	}
	// Output:
	// 2 waits for 1
	// 3 waits for 1
	// release 1
	// release 2
	// release 3
	// SequenceConflict: number 2 of this group was already used or skipped
}
