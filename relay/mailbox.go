package relay

import (
	"cmp"
	"time"

	"github.com/relay/relay/internal/engine"
	"github.com/relay/relay/relay/internal/settings"
)

// A MailboxLink keeps each recipient's messages until the recipient pulls and acknowledges them.
type MailboxLink struct {
	_ growing

	// Lease is how long a pull holds its messages before they are offered again, unless the pull
	// says. The default is 30 seconds.
	Lease time.Duration `yaml:"lease"`
}

func (m *MailboxLink) plan(_ *plan, at settings.Field, route *engine.Route) {
	route.Lease = cmp.Or(notNegative(at.Key("lease"), m.Lease), engine.DefaultLease)
	if m.Lease > engine.MaxLease {
		at.Key("lease").Fail("cannot be more than %s, which no lease outlasts", engine.MaxLease)
	}
}
