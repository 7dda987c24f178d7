package ordering

import "slices"

// A Hold keeps a group in order while some of its messages are parked outside their queue.
//
// Every message has a position, which rises in the order of delivery and stays with it wherever it
// goes. A consumer reads its queue in order and asks Passes of each message of a held group; what
// does not pass, it parks. Parked messages go back to the queue's tail, lowest position first, as
// soon as MayRelease allows and nothing is wrong with them. The zero value holds nothing.
type Hold struct {
	// Parked counts the messages outside the queue.
	Parked int
	// First is the lowest position that was ever parked. Those before it are ahead of the trouble.
	First uint64
	// Out lists the released positions that are still in the queue, in order.
	Out []uint64
	// Recall is the lowest position parked since the last release, or zero. What is out beyond it
	// has to come back.
	Recall uint64
	// Horizon is the highest position that existed at the last release. Later ones are queued behind it.
	Horizon uint64
}

// Passes reports whether the message at a position may be delivered now.
func (h *Hold) Passes(position uint64) bool {
	if _, out := slices.BinarySearch(h.Out, position); out {
		return h.Recall == 0 || position < h.Recall
	}
	return h.Over() || position < h.First || h.Parked == 0 && position > h.Horizon
}

// Park records that a message was taken out of the queue, or kept from entering it.
func (h *Hold) Park(position uint64) {
	h.Leave(position)
	h.Parked++
	if h.First == 0 || position < h.First {
		h.First = position
	}
	if h.Recall == 0 || position < h.Recall {
		h.Recall = position
	}
}

// Leave records that a message has left the queue. Repeating it is harmless.
func (h *Hold) Leave(position uint64) {
	if i, out := slices.BinarySearch(h.Out, position); out {
		h.Out = slices.Delete(h.Out, i, i+1)
	}
}

// Drop records that a parked message is gone without being released.
func (h *Hold) Drop() { h.Parked-- }

// MayRelease reports whether parked messages may go back to the queue. They may not while earlier
// ones are out, since one of those could fail again.
func (h *Hold) MayRelease() bool { return h.Parked > 0 && len(h.Out) == 0 }

// Release records that the lowest parked positions, in order, went to the queue's tail at a moment
// when newest was the highest position of any message.
func (h *Hold) Release(positions []uint64, newest uint64) {
	h.Parked -= len(positions)
	h.Out, h.Recall, h.Horizon = positions, 0, newest
}

// Over reports whether the hold has ended, and can be deleted.
func (h *Hold) Over() bool { return h.Parked == 0 && len(h.Out) == 0 }
