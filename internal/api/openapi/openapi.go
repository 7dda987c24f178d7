// Package openapi holds the OpenAPI documents of the two listeners. Each describes only its own, so
// that a partner learns nothing of the admin listener.
package openapi

import (
	_ "embed"
	"encoding/json"
	"sync"

	"go.yaml.in/yaml/v3"
)

var (
	//go:embed shared.yaml
	shared []byte
	//go:embed partner.yaml
	partner []byte
	//go:embed admin.yaml
	admin []byte
)

// Partner and Admin return a listener's document.
var (
	Partner = sync.OnceValues(func() (json.RawMessage, error) { return assemble(partner) })
	Admin   = sync.OnceValues(func() (json.RawMessage, error) { return assemble(admin) })
)

type object = map[string]any

func assemble(own []byte) (json.RawMessage, error) {
	document := object{}
	for _, text := range [][]byte{shared, own} {
		var part object
		if err := yaml.Unmarshal(text, &part); err != nil {
			return nil, err
		}
		merge(document, part)
	}
	return json.Marshal(document)
}

func merge(into, from object) {
	for key, value := range from {
		present, isPresent := into[key].(object)
		if added, isObject := value.(object); isPresent && isObject {
			merge(present, added)
		} else {
			into[key] = value
		}
	}
}
