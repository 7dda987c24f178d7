package store

import (
	"iter"
	"strings"
)

// A LeaseKey names one lease of one mailbox.
type LeaseKey string

// Lease returns the key of one of the queue's leases.
func (q Queue) Lease(id string) LeaseKey { return LeaseKey(string(q) + "\x00" + id) }

// Queue undoes Queue.Lease.
func (k LeaseKey) Queue() Queue {
	queue, _, _ := strings.Cut(string(k), "\x00")
	return Queue(queue)
}

// A Lease is a mailbox's messages that are with a reader. It outlives a restart, so that the
// reader can still acknowledge them and nobody else is given their groups.
type Lease struct {
	Expires Time   `cbor:"1,keyasint"`
	Spans   []Span `cbor:"2,keyasint"`
	Granted Time   `cbor:"3,keyasint,omitempty"`
	// Reader is the party that pulled it, unless that is the recipient.
	Reader string `cbor:"4,keyasint,omitempty"`
	// Lapsed says that its running out has been counted as an attempt.
	Lapsed bool `cbor:"5,keyasint,omitempty"`
}

// An Ack says what acknowledging a lease did. It is kept for a while, so that a repeat gets the same answer.
type Ack struct {
	Delivered int `json:"delivered" cbor:"1,keyasint,omitempty"`
	Failed    int `json:"failed" cbor:"2,keyasint,omitempty"`
	// Held counts the messages that followed a refused or handed-back one in its group. They will come again.
	Held int `json:"held" cbor:"3,keyasint,omitempty"`
	// Later counts those that were handed back.
	Later int `json:"later,omitzero" cbor:"4,keyasint,omitempty"`
}

// LastAck is the time of a mailbox's latest acknowledgement.
func (q Queue) LastAck() Counter { return Counter("acknowledged/" + q) }

func (k LeaseKey) key(t table) key { return t.key().name(string(k)) }

// Leases yields a queue's leases, by id.
func (r Reader) Leases(q Queue) iter.Seq2[string, *Lease] {
	return named[string, Lease](r, tableLeases.key().name(string(q)), "")
}

// AllLeases yields the leases of all queues, beyond a key.
func (r Reader) AllLeases(after LeaseKey) iter.Seq2[LeaseKey, *Lease] {
	return named[LeaseKey, Lease](r, tableLeases.key(), after)
}

// LeasedQueues returns the queues that have leases.
func (r Reader) LeasedQueues() (queues []Queue) {
	for key := range names[LeaseKey](r, tableLeases.key(), "") {
		if len(queues) == 0 || queues[len(queues)-1] != key.Queue() {
			queues = append(queues, key.Queue())
		}
	}
	return queues
}

// PutLease stores a lease.
func (t Tx) PutLease(k LeaseKey, lease *Lease) { put(t, k.key(tableLeases), lease) }

// DeleteLease ends a lease.
func (t Tx) DeleteLease(k LeaseKey) { t.tx.Delete(k.key(tableLeases)) }

type storedAck struct {
	Ack
	Account string `cbor:"5,keyasint,omitempty"`
	Charge  int64  `cbor:"6,keyasint,omitempty"`
}

// Ack returns how a lease was acknowledged, or nil.
func (r Reader) Ack(k LeaseKey) *Ack {
	if stored := get[storedAck](r, k.key(tableAcks)); stored != nil {
		return &stored.Ack
	}
	return nil
}

// PutAck remembers how a lease was acknowledged, and charges an account for that, if there is one.
func (t Tx) PutAck(k LeaseKey, ack *Ack, account string) {
	charge := IDCharge{Account: account}
	t.recharge(&charge, int64(leastIDCharge+2*len(k))) // its timer spells the key again
	put(t, k.key(tableAcks), &storedAck{*ack, charge.Account, charge.Bytes})
}

// DeleteAck undoes PutAck.
func (t Tx) DeleteAck(k LeaseKey) {
	if stored := get[storedAck](t.Reader, k.key(tableAcks)); stored != nil {
		t.recharge(&IDCharge{stored.Account, stored.Charge}, 0)
	}
	t.tx.Delete(k.key(tableAcks))
}

// AckCharges yields what PutAck has charged, for the leases beyond a key.
func (r Reader) AckCharges(after LeaseKey) iter.Seq2[LeaseKey, IDCharge] {
	return func(yield func(LeaseKey, IDCharge) bool) {
		for k, stored := range named[LeaseKey, storedAck](r, tableAcks.key(), after) {
			if !yield(k, IDCharge{stored.Account, stored.Charge}) {
				return
			}
		}
	}
}
