package lab

import (
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"time"
)

// A Fault answers a call in place of a network that works.
type Fault func(*Call) *Answer

// Faults are what a network can do to one request.
var Faults = map[string]Fault{
	"request lost":  func(*Call) *Answer { return nil },
	"response lost": func(c *Call) *Answer { c.Forward(); return nil },
	"request delayed beyond its timeout": func(c *Call) *Answer {
		c.Hold(45 * time.Second)
		return c.Forward()
	},
	"response delayed beyond its timeout": func(c *Call) *Answer {
		defer c.Hold(45 * time.Second)
		return c.Forward()
	},
	"request repeated at once": func(c *Call) *Answer { c.Forward(); return c.Forward() },
	"request repeated later": func(c *Call) *Answer {
		go func() { c.Hold(5 * time.Second); c.Forward() }()
		return c.Forward()
	},
	"request broken off, and arriving later": func(c *Call) *Answer {
		go func() { c.Hold(time.Second); c.Forward() }()
		return nil
	},
	"response cut short": func(c *Call) *Answer {
		answer := c.Forward()
		if answer == nil {
			return nil
		}
		return &Answer{Status: answer.Status, Raw: answer.Raw[:len(answer.Raw)-1]}
	},
}

// Sometimes strikes a fifth of all calls with one of some faults or, given none, of all Faults.
func Sometimes(seed uint64, faults ...Fault) Fault {
	if len(faults) == 0 {
		for _, name := range slices.Sorted(maps.Keys(Faults)) {
			faults = append(faults, Faults[name])
		}
	}
	var mu sync.Mutex
	random := rand.New(rand.NewPCG(seed, 0))
	return func(call *Call) *Answer {
		mu.Lock()
		i := random.IntN(5 * len(faults))
		mu.Unlock()
		if i < len(faults) {
			return faults[i](call)
		}
		return call.Forward()
	}
}
