// Package memory bounds what a node's requests and calls hold in memory together, and shares that
// among their parties so that none can take it all.
package memory

// Small is what a request may hold without a claim, being no more than its connection's own buffers.
const Small = 16 << 10

// Share is the most that one holder may have of Budget.Transfers.
const Share = 32 << 20

// LinkShare is the most that one holder may have of Budget.Links.
const LinkShare = 12 << 20

// FetchShare is the most that one holder may have of Budget.Fetches.
const FetchShare = 12 << 20

// LargeFetch is the size of Budget.LargeFetch, which holds a batch of 128 MiB. Only what a batch fills of it takes memory.
const LargeFetch = 130 << 20

// RouteShare is the most that one route may have of Budget.RouteCalls.
const RouteShare = 24 << 20

// A Budget is a node's memory for work under way, in a pool for each stage of that work. A request
// claims once from a pool, and from the pools in this order, so no two can wait for each other.
type Budget struct {
	// Requests are the requests themselves, with their headers and buffers. None waits for room.
	Requests *Pool
	// FirstCalls are the first call of each subscription's webhook. Those wait for room.
	FirstCalls *Pool
	// Transfers are the bodies and answers that wait for the network, for as long as the far end likes.
	Transfers *Pool
	// Work is what parsing a request or making a list takes. It never waits for the network.
	Work *Pool
	// Fetches are the records that have come from Kafka, until they are stored.
	Fetches *Pool
	// LargeFetch is for one fetch at a time that has no room in Fetches.
	LargeFetch *Pool
	// Filters are the decoded bodies that subscriptions look at.
	Filters *Pool
	// Calls are the calls of subscriptions' webhooks themselves, beyond each one's first. None waits for room.
	Calls *Pool
	// RouteCalls are the same for the calls of routes.
	RouteCalls *Pool
	// Links are the batches that peers and Kafka links have taken, until those are confirmed, and their fragments and outcomes.
	Links *Pool

	gauge *gauge
}

// NewBudget returns a node's budget. Its pools have 292 MiB besides LargeFetch, since the journal's caches and the
// garbage collector's slack take nearly as much again. No pool borrows from another, so one that is full stops no other stage.
func NewBudget() Budget {
	g := &gauge{moved: make(chan struct{}, 1)}
	return Budget{
		gauge:      g,
		Requests:   g.newPool(limits{share: 48 << 20, common: 54 << 20, allowance: 1 << 20, total: 62 << 20}),
		FirstCalls: g.newPool(limits{share: 8 << 20, common: 24 << 20, allowance: 96 << 10, total: 32 << 20}),
		Transfers:  g.newPool(limits{share: Share, common: 48 << 20, allowance: 1280 << 10, total: 60 << 20, keptFromLinks: 4 << 20}),
		Work:       g.newPool(limits{share: 32 << 20, common: 32 << 20, allowance: 2 << 20, total: 36 << 20, brief: true}),
		Filters:    g.newPool(limits{share: 16 << 20, common: 16 << 20, allowance: 1 << 20, total: 18 << 20, brief: true}),
		Calls:      g.newPool(limits{share: 6 << 20, common: 8 << 20, allowance: 512 << 10, total: 10 << 20}),
		RouteCalls: g.newPool(limits{share: RouteShare, common: 28 << 20, allowance: 512 << 10, total: 32 << 20}),
		Links:      g.newPool(limits{share: LinkShare, common: 16 << 20, allowance: 256 << 10, total: 22 << 20}),
		Fetches:    g.newPool(limits{share: FetchShare, common: 18 << 20, allowance: 256 << 10, total: 20 << 20}),
		LargeFetch: g.newPool(limits{share: LargeFetch, common: LargeFetch, total: LargeFetch}),
	}
}

// NewShares returns a pool of so many things other than bytes, which holders share as they do Budget.Requests.
func NewShares(count int64) *Pool {
	return newPool(limits{share: count * 3 / 4, common: count * 7 / 8, allowance: max(count/64, 1), total: count})
}

// NewTurn returns a pool of one thing, at which the holders that wait take turns.
func NewTurn() *Pool { return newPool(limits{share: 1, common: 1, total: 1}) }
