package wssec

import (
	"fmt"
	"strings"

	"github.com/relay/relay/internal/as4/xmltree"
)

// IDs are the elements of an envelope that a reference can name.
type IDs map[string]*xmltree.Element

// Index refuses an id that two elements have. Within body, where a business document may repeat
// what it calls an id, such a value merely names nothing.
func Index(root, body *xmltree.Element) (IDs, error) {
	ids := IDs{}
	return ids, ids.add(root, body)
}

func (ids IDs) add(e, body *xmltree.Element) error {
	for _, id := range [...]string{e.AttrIn(wsu, "Id"), e.Attr("Id"), e.Attr("id"), e.AttrIn(xmltree.XML, "id")} {
		if id == "" {
			continue
		}
		switch other, taken := ids[id]; {
		case !taken:
			ids[id] = e
		case other == e:
		case e.Within(body) && (other == nil || other.Within(body)):
			ids[id] = nil
		default:
			return fmt.Errorf("two elements have the id %.100q", id)
		}
	}
	for child := range e.Elements() {
		if err := ids.add(child, body); err != nil {
			return err
		}
	}
	return nil
}

// Resolve returns the element that a URI of the form "#id" names, or nil.
func (ids IDs) Resolve(uri string) *xmltree.Element {
	if id, ok := strings.CutPrefix(uri, "#"); ok {
		return ids[id]
	}
	return nil
}
