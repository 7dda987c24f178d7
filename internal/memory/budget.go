// Package memory bounds what a node's requests and calls hold in memory together, and shares that
// among their parties so that none can take it all.
package memory

// Small is what a request may hold without a claim, being no more than its connection's own buffers.
const Small = 16 << 10

// Share is the most that one holder may have of Budget.Transfers.
const Share = 32 << 20

// A Budget is a node's memory for work under way, in a pool for each stage of that work. A request
// claims once from a pool, and from the pools in this order, so no two can wait for each other.
type Budget struct {
	// Requests are the requests themselves, with their headers and buffers. None waits for room.
	Requests *Pool
	// Transfers are the bodies and answers that wait for the network, for as long as the far end likes.
	Transfers *Pool
	// Work is what parsing a request or making a list takes. It never waits for the network.
	Work *Pool
	// Filters are the decoded bodies that subscriptions look at.
	Filters *Pool
	// Calls are the calls of subscriptions' webhooks themselves, beyond each one's first. None waits for room.
	Calls *Pool
}

// NewBudget returns a node's budget. Any one pool, with the journal's caches and the garbage collector's slack, fits in 400 MiB.
func NewBudget() Budget {
	return Budget{
		Requests:  newPool(limits{share: 96 << 20, common: 112 << 20, allowance: 2 << 20, total: 128 << 20}),
		Transfers: newPool(limits{share: Share, common: 64 << 20, allowance: 2 << 20, total: 96 << 20}),
		Work:      newPool(limits{share: 32 << 20, common: 40 << 20, allowance: 2 << 20, total: 48 << 20}),
		Filters:   newPool(limits{share: 16 << 20, common: 16 << 20, allowance: 2 << 20, total: 24 << 20}),
		Calls:     newPool(limits{share: 32 << 20, common: 48 << 20, allowance: 2 << 20, total: 64 << 20}),
	}
}

// NewShares returns a pool of so many things other than bytes, which holders share as they do Budget.Requests.
func NewShares(count int64) *Pool {
	return newPool(limits{share: count * 3 / 4, common: count * 7 / 8, allowance: max(count/64, 1), total: count})
}
