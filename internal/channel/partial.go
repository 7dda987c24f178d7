package channel

import (
	"slices"

	"github.com/relay/relay/hop"
)

// partials are the payloads of which a receiver holds fragments. The one that was last touched is last.
// The receiver keeps them in its mark, and the sender works out the same from what it sends.
type partials []Fragment

func (m Mark) partials() partials {
	if m.Partial == (Fragment{}) {
		return nil
	}
	return append(slices.Clone(m.Earlier), m.Partial)
}

func (m Mark) withPartials(p partials) Mark {
	if len(p) == 0 {
		m.Earlier, m.Partial = nil, Fragment{}
		return m
	}
	m.Earlier, m.Partial = p[:len(p)-1], p[len(p)-1]
	return m
}

// held returns how much of a payload is held.
func (p partials) held(digest hop.Digest) int64 {
	for _, f := range p {
		if f.Digest == digest {
			return f.Offset
		}
	}
	return 0
}

func (p partials) without(digest hop.Digest) partials {
	return slices.DeleteFunc(slices.Clone(p), func(f Fragment) bool { return f.Digest == digest })
}

// touch notes where a payload goes on. It drops the others that are done with, and the oldest beyond
// the limits: all together may be no more than one payload, since no quota counts them.
func (p partials) touch(at Fragment, limits Limits) (kept, dropped partials) {
	for _, f := range p {
		switch {
		case f.Digest == at.Digest:
		case f.Offset == 0:
			dropped = append(dropped, f)
		default:
			kept = append(kept, f)
		}
	}
	kept = append(kept, at)
	for len(kept) > 1 && (len(kept) > limits.Uploads || kept.bytes() > limits.Message) {
		dropped, kept = append(dropped, kept[0]), kept[1:]
	}
	return kept, dropped
}

func (p partials) bytes() (sum int64) {
	for _, f := range p {
		sum += f.Offset
	}
	return sum
}
