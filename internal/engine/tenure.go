package engine

import (
	"maps"
	"slices"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/store"
)

// What a removed party has sent is still delivered. Its successor sends under the next tenure of the name,
// and so neither waits behind those messages nor pays for them.

// findTenures gives the next tenure to each successor that is surely another sender. A sender whose
// tenure changed would overtake its own messages.
func (r *rules) findTenures(in store.Reader) {
	r.tenures = maps.Collect(in.Tenures())
	for name := range r.successors {
		if r.Parties[name].Generation != in.LastGeneration(name) && !r.othersSendAs(name) {
			r.tenures[name]++
		}
	}
	for name, terms := range r.agreements {
		for i := range *terms {
			c := &(*terms)[i]
			c.account = r.tenures[name].Account(c.account)
		}
	}
}

// othersSendAs reports whether a peer or a source may send under a name. It may still bring the earlier party's messages.
func (r *rules) othersSendAs(name string) bool {
	for _, peer := range r.Peers {
		if peer.MaySendAs.Match(name) {
			return true
		}
	}
	return slices.Contains(r.SourceSenders, name)
}

// findTakenNames treats a sender behind a peer, or a source, as a removed party once a new party has its name alone.
// As after any removal, a party of the same generation may be the same sender, so what is queued for the name follows its route.
func (r *rules) findTakenNames(in store.Reader, known map[string]int) {
	for name, party := range r.Parties {
		if _, present := known[name]; present || r.othersSendAs(name) || !othersSentAs(in, name) {
			continue
		}
		r.successors[name] = true
		if party.Generation != in.LastGeneration(name) {
			r.removed[name] = lostParty
		}
	}
}

// othersSentAs reports whether a source has had a name, or a message is remembered that a peer brought under it.
func othersSentAs(in store.Reader, name string) bool {
	if in.Count(store.HadSource(name)) != 0 {
		return true
	}
	for _, raw := range in.Identities(store.FullIndex, name, Ref{}) {
		if in.DecodeIdentity(raw).Via != "" {
			return true
		}
	}
	return false
}

// checkSettledIn has a successor wait until the reload is done. Until then the earlier party's state is being cleared.
func (r *rules) checkSettledIn(party string) error {
	if r.successors[party] {
		return hop.Errorf(hop.Unavailable, "the name %q is passing to another party", party)
	}
	return nil
}

// checkSameTenure refuses to take a later party's message for a repeat. It would be dropped, and its sender be shown another's trail.
func checkSameTenure(record *store.Record, known *store.Identity) error {
	if known.Tenure != record.Tenure {
		return hop.Errorf(hop.IDConflict, "an earlier party named %q has used this id", record.Envelope.From)
	}
	return nil
}
