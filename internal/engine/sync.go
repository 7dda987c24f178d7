package engine

import "time"

// SyncUnderWay returns how long the journal has been waiting for its disk, or zero.
func (e *Engine) SyncUnderWay() time.Duration { return e.journal.SyncUnderWay() }
