package cluster

import (
	"context"
	"sync"
)

// A task runs until it is stopped.
type task struct {
	cancel context.CancelFunc
	ended  sync.WaitGroup
}

func start(ctx context.Context, run func(context.Context)) *task {
	ctx, cancel := context.WithCancel(ctx)
	t := &task{cancel: cancel}
	t.ended.Go(func() { run(ctx) })
	return t
}

// stop returns once the task has ended. It does nothing for nil.
func (t *task) stop() {
	if t != nil {
		t.cancel()
		t.ended.Wait()
	}
}

// poke leaves a token in a channel that holds one.
func poke(tokens chan struct{}) {
	select {
	case tokens <- struct{}{}:
	default:
	}
}
