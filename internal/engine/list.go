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
