package engine

import "github.com/relay/relay/internal/store"

// keptVerdicts are what requests have found out about the latest messages in arrears. With them the writer
// can finish a subscription's arrears without running a filter. Any may be lost: catchUp then runs the filter again.
type keptVerdicts map[verdictKey]verdict

type verdictKey struct {
	subscription, version uint64
	// message is the number of a store.Uncopied.
	message uint64
}

const maxKeptVerdicts = 10_000

func verdictKeyOf(s *subscriber, message uint64) verdictKey {
	return verdictKey{s.Number, s.Version, message}
}

// keep must be called for every message that joins a subscription's arrears, even with an unknown
// verdict, because a refused change may have used the same number for another message.
func (k *keptVerdicts) keep(s *subscriber, message uint64, v verdict) {
	key := verdictKeyOf(s, message)
	// An error can quote much of a payload, which would stay in memory.
	if !v.known || v.err != nil && len(v.err.Error()) > maxReason {
		delete(*k, key)
		return
	}
	if *k == nil || len(*k) >= maxKeptVerdicts {
		*k = keptVerdicts{}
	}
	(*k)[key] = v
}

// of returns the verdicts on an arrear's first messages, up to the first that is not known.
func (k keptVerdicts) of(s *subscriber, arrear *store.Arrear) (verdicts []verdict) {
	if arrear == nil || arrear.Version != s.Version {
		return nil
	}
	for message := arrear.First; message <= arrear.Last; message++ {
		v, kept := k[verdictKeyOf(s, message)]
		if !kept {
			break
		}
		verdicts = append(verdicts, v)
	}
	return verdicts
}
