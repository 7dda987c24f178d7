package engine

import (
	"context"
	"slices"

	"github.com/relay/relay/internal/store"
)

// maxFileSweep bounds the files of one change.
const maxFileSweep = 256

// removeLooseFiles removes the payload files that no record refers to and no caller holds.
func (e *Engine) removeLooseFiles(ctx context.Context) error {
	for {
		var loose []string
		err := e.view(func(r store.Reader) {
			for file := range r.LooseFiles() {
				if _, held := e.uploads.files.Load(file); !held && !e.backupMayNeed(r, file) {
					loose = append(loose, file)
				}
				if len(loose) == maxFileSweep {
					return
				}
			}
		})
		if err == nil && len(loose) > 0 {
			err = e.removeUnused(ctx, loose)
		}
		if err != nil || len(loose) < maxFileSweep {
			return err
		}
	}
}

// backupMayNeed is true of any file that a record once referred to, until the backup ends.
func (e *Engine) backupMayNeed(r store.Reader, file string) bool {
	return e.backingUp.Load() && !r.NeverUsed(file)
}

// releaseUpload removes an upload's file at once unless it has become a message's. Left to housekeeping,
// refused uploads could fill the disk while they count against nobody.
func (e *Engine) releaseUpload(ctx context.Context, file string) {
	defer e.uploads.files.Delete(file)
	var refused bool
	// Housekeeping removes what a failure leaves.
	if e.view(func(r store.Reader) { refused = r.NeverUsed(file) }) == nil && refused {
		_ = e.removeUnused(context.WithoutCancel(ctx), []string{file})
	}
}

// removeUnused takes loose files off their list, and removes those that nothing refers to.
func (e *Engine) removeUnused(ctx context.Context, loose []string) error {
	var unused []string
	onceUsed := map[string]bool{}
	// Only a look taken after a caller let go shows the reference that it may have added.
	err := e.update(ctx, func(c *change) error {
		for _, file := range loose {
			if c.InUse(file) {
				c.Unloosen(file)
			} else {
				unused = append(unused, file)
				onceUsed[file] = !c.NeverUsed(file)
			}
		}
		return nil
	})
	if err != nil {
		return err
	}
	// A backup that begins after this look sees the files unused too.
	if e.backingUp.Load() {
		unused = slices.DeleteFunc(unused, func(file string) bool { return onceUsed[file] })
	}
	for _, file := range unused {
		e.spoilt.Delete(file)
		if err := e.journal.RemoveFile(file); err != nil {
			return err
		}
	}
	return e.update(ctx, func(c *change) error {
		for _, file := range unused {
			c.Unloosen(file)
		}
		return nil
	})
}
