package kafka

import (
	"encoding/json"
	"fmt"

	"github.com/relay/relay/internal/link"
	"github.com/relay/relay/internal/memory"
)

// A Store is what every link and source needs of its node.
type Store interface {
	link.Checkpoints
	Memory() *memory.Budget
}

// loadCheckpoint decodes the JSON under key into value, and returns it as stored: nil if there is none.
func loadCheckpoint[T any](checkpoints link.Checkpoints, key string, value *T) ([]byte, error) {
	stored, err := checkpoints.Load(key)
	if err != nil || len(stored) == 0 {
		return nil, err
	}
	if err := json.Unmarshal(stored, value); err != nil {
		return nil, fmt.Errorf("checkpoint %q is damaged: %w", key, err)
	}
	return stored, nil
}

// replacing returns the checkpoint that stores value in place of old.
func replacing[T pin | progress | deferrals | reading | greeting | openUploads | map[string]int32 | []string | idNote | startNote | endNotes](key string, old []byte, value T) link.Checkpoint {
	encoded, _ := json.Marshal(value) // These types hold only strings and numbers.
	return link.Checkpoint{Key: key, Old: old, New: encoded}
}
