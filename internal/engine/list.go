package engine

import (
	"encoding/base64"
	"encoding/json"
	"iter"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/store"
)

const (
	defaultPageSize = 100
	maxPageSize     = 1000
	// maxPageWork bounds the keys that one page looks at.
	maxPageWork = 20_000
	// maxPageBytes bounds a page as JSON. With its items and the encoder's buffers, that fits what the API claims for a list.
	maxPageBytes = 512 << 10
)

func (p Paging) size() int {
	if p.Limit <= 0 {
		return defaultPageSize
	}
	return min(p.Limit, maxPageSize)
}

// isFull reports whether a page with so many items and bytes takes no more. So its last item may cross maxPageBytes.
func (p Paging) isFull(items, bytes int) bool { return items == p.size() || bytes >= maxPageBytes }

func sizeAsJSON(value any) int {
	text, _ := json.Marshal(value) // whoever shows the value gets the error
	return len(text)
}

// page fills one page from candidates, which yields each key beyond after with its item, or with nil if it is not wanted.
// Any of those keys may be shown in the cursor, so candidates must leave out a secret one.
func page[T any](e *Engine, paging Paging, candidates func(r store.Reader, after string) iter.Seq2[string, *T]) (Page[T], error) {
	after, err := base64.RawURLEncoding.DecodeString(paging.After)
	if err != nil {
		return Page[T]{}, errBadPage()
	}
	result := Page[T]{Items: []T{}}
	err = e.view(func(r store.Reader) {
		work, bytes, last, lastShown := 0, 0, "", ""
		for key, item := range candidates(r, string(after)) {
			if item != nil && paging.isFull(len(result.Items), bytes) {
				result.Next = base64.RawURLEncoding.EncodeToString([]byte(lastShown))
				return
			}
			if work++; work > maxPageWork {
				result.Next = base64.RawURLEncoding.EncodeToString([]byte(last))
				return
			}
			if last = key; item != nil {
				result.Items = append(result.Items, *item)
				bytes += sizeAsJSON(item)
				lastShown = key
			}
		}
	})
	return result, err
}

func errBadPage() error {
	return hop.Errorf(hop.InvalidRequest, "after must be the next of an earlier page")
}
