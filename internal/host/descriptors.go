package host

import (
	"context"
	"fmt"
)

// A process may have only so many files and connections open, and a journal that cannot open a file
// fails. So a node sets the journal's descriptors aside, and divides the rest into pools. No use can
// take from the pool of another.
const (
	fewestDescriptors = 256
	// mostDescriptors is all that a node uses of a higher limit, because each connection also takes memory.
	mostDescriptors = 24 << 10
	// A member of a cluster has two journals. A few descriptors go to the listeners, the log and the files of a reload.
	journalsPerNode, mostPerJournal, sundries = 2, 1000, 32
)

type descriptors struct {
	// calls is for webhooks and AS4, and links for Kafka, peers and members.
	calls, links *pool
	// turns is how much of links those who take a Turn may count on.
	turns     *pool
	listeners map[Callers]*pool
	// openFiles is for payload files that stay open while a network is waited for. briefFiles is for
	// what waits only for the disk, and so always comes free.
	openFiles, briefFiles *pool
	// largeHeads lends no descriptors, but the places of BoundAnswerHeads.
	largeHeads *pool
}

// JournalDescriptors returns how many files a journal may keep open.
func JournalDescriptors() int {
	const fewest = 80
	return min(max(descriptorLimit()/8-sundries/journalsPerNode, fewest), mostPerJournal)
}

// Ration returns a context whose host keeps all that runs under it within the process's limit of descriptors.
func Ration(ctx context.Context) (context.Context, error) {
	limit := descriptorLimit()
	if limit < fewestDescriptors {
		return nil, fmt.Errorf("the process may open only %d files, and a node needs %d: raise the limit, as with ulimit -n", limit, fewestDescriptors)
	}
	part := (limit - journalsPerNode*JournalDescriptors() - sundries) / 32
	h := From(ctx)
	h.descriptors = &descriptors{
		calls:      newPool(8*part, 4*part),
		links:      newPool(4*part, part),
		turns:      newPool(3*part, 0),
		listeners:  map[Callers]*pool{Partners: newPool(10*part, 0), Peers: newPool(4*part, 0), Operators: newPool(2*part, 0)},
		openFiles:  newPool(3*part, 0),
		briefFiles: newPool(part, 0),
		largeHeads: newPool(largeHeads, keptLargeHeads),
	}
	h.unrationedDial = h.Dial
	h.Dial = h.dialFrom(h.descriptors.links, func(address string) any { return address })
	return With(ctx, h), nil
}
