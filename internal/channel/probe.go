package channel

import "context"

// Probe negotiates with a peer in the name of a node, which proves the way there, the credentials and
// both names. A server keeps nothing of a negotiation, so the node's own channels go on undisturbed.
func Probe(ctx context.Context, node, peer string, limits Limits, remote Remote) error {
	end := NewEnd(Config{Peer: peer, Store: nameOnly{node: node}, Limits: limits})
	_, err := NewDialler(end, remote).negotiate(ctx)
	return err
}

// nameOnly is as much of a store as a negotiation uses.
type nameOnly struct {
	Store
	node string
}

func (s nameOnly) Node() string  { return s.node }
func (nameOnly) StoreID() string { return "probe" }
