package engine

import (
	"maps"
	"reflect"

	"github.com/relay/relay/internal/store"
)

// IndexIsAsNew reports whether the index of the subscriptions equals one that is made from nothing.
func (e *Engine) IndexIsAsNew() bool {
	r := e.rules()
	return reflect.DeepEqual(r.subscribers, r.with(maps.Clone(r.subscribers.byNumber)).subscribers)
}

// ReadStore lets the tests outside the package look at rows that no request shows.
func (e *Engine) ReadStore(read func(store.Reader)) error { return e.view(read) }
