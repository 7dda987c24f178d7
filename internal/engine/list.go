package engine

import (
	"encoding/base64"
	"iter"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/store"
)

const (
	defaultPageSize = 100
	maxPageSize     = 1000
	// maxPageWork bounds the keys that one page looks at.
	maxPageWork = 20_000
)

func (p Paging) size() int {
	if p.Limit <= 0 {
		return defaultPageSize
	}
	return min(p.Limit, maxPageSize)
}

// page fills one page from candidates, which yields each key beyond after with its item, or with nil if it is not wanted.
func page[T any](e *Engine, paging Paging, candidates func(r store.Reader, after string) iter.Seq2[string, *T]) (Page[T], error) {
	after, err := base64.RawURLEncoding.DecodeString(paging.After)
	if err != nil {
		return Page[T]{}, errBadPage()
	}
	result := Page[T]{Items: []T{}}
	err = e.view(func(r store.Reader) {
		work, last := 0, ""
		for key, item := range candidates(r, string(after)) {
			if work++; work > maxPageWork || item != nil && len(result.Items) == paging.size() {
				result.Next = base64.RawURLEncoding.EncodeToString([]byte(last))
				return
			}
			if last = key; item != nil {
				result.Items = append(result.Items, *item)
			}
		}
	})
	return result, err
}

func errBadPage() error {
	return hop.Errorf(hop.InvalidRequest, "after must be the next of an earlier page")
}

// identityPage fills a page from an index of identities.
func identityPage[T any](e *Engine, index store.Index, from string, paging Paging, pick func(store.Reader, Ref, *store.Identity) *T) (Page[T], error) {
	return page(e, paging, func(r store.Reader, after string) iter.Seq2[string, *T] {
		return func(yield func(string, *T) bool) {
			for ref, raw := range r.Identities(index, from, store.ParseRef(after)) {
				if !yield(ref.Text(), pick(r, ref, r.DecodeIdentity(raw))) {
					return
				}
			}
		}
	})
}

// List returns a sender's messages, or everyone's if from is "", in the order of their ids.
func (e *Engine) List(from string, query Query) (Page[Status], error) {
	index := store.FullIndex
	if query.State == hop.Failed || query.Overdue {
		index = store.TroubledIndex
	}
	return identityPage(e, index, from, query.Paging, func(r store.Reader, ref Ref, identity *store.Identity) *Status {
		if query.Group != "" && identity.Group != query.Group {
			return nil
		}
		status := e.status(r, ref, identity)
		if query.State != "" && status.State != query.State || query.Overdue && !status.Overdue {
			return nil
		}
		return &status
	})
}
