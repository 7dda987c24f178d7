package kafka

import (
	"context"
	"slices"

	"github.com/relay/relay/internal/link"
)

// maxNotedTopics is how many topics of earlier transactions a link keeps, to spare itself a sync for each.
const maxNotedTopics = 256

// writtenTopics includes, across a crash too, every topic of a link's last transaction.
type writtenTopics struct {
	key         string
	checkpoints link.Checkpoints
	state       string
	// only is the topic of a link that has just one. It is noted too, since the configuration may change.
	only string
	// noted is sorted. Its JSON, stored, is a stored format.
	noted  []string
	stored []byte
}

func (w *writtenTopics) load() (err error) {
	w.stored, err = loadCheckpoint(w.checkpoints, w.key, &w.noted)
	return err
}

func (w *writtenTopics) all() []string {
	return slices.DeleteFunc(sortedSet(w.noted, []string{w.state, w.only}), func(name string) bool { return name == "" })
}

func (w *writtenTopics) note(ctx context.Context, topics []string) error {
	topics = slices.DeleteFunc(slices.Clone(topics), func(name string) bool { return name == w.state })
	noted := sortedSet(w.noted, topics)
	if len(noted) == len(w.noted) {
		return nil
	}
	if len(noted) > maxNotedTopics || w.only != "" {
		noted = sortedSet(topics)
	}
	checkpoint := replacing(w.key, w.stored, noted)
	if err := w.checkpoints.Save(ctx, checkpoint); err != nil {
		return err
	}
	w.noted, w.stored = noted, checkpoint.New
	return nil
}

func sortedSet(lists ...[]string) []string {
	return slices.Compact(slices.Sorted(slices.Values(slices.Concat(lists...))))
}
