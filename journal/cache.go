package journal

import (
	"sync"

	"github.com/cockroachdb/pebble/v2"
)

const (
	// cacheSize bounds the memtables too, which are charged to the cache.
	cacheSize = 96 << 20
	// maxCacheCut leaves room for two memtables and some blocks.
	maxCacheCut = 48 << 20
)

// A cache is that of the open database.
type cache struct {
	mu     sync.Mutex
	blocks *pebble.Cache
	// restore, unless nil, undoes the present cut.
	restore func()
}

// CutCache makes the journal's cache smaller than usual by so many bytes, up to 48 MiB, for a caller that needs
// the memory. Reading is slower meanwhile. Each call replaces the last, so zero gives the cache its size back.
func (j *Journal) CutCache(bytes int64) {
	c := &j.cache
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.blocks == nil {
		return
	}
	if c.restore != nil {
		c.restore()
	}
	c.restore = c.blocks.Reserve(int(min(max(bytes, 0), maxCacheCut)))
}

// forget belongs before the database closes, which frees the cache.
func (c *cache) forget() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.blocks, c.restore = nil, nil
}
