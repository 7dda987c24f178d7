package relay_test

import (
	"strings"
	"testing"

	"github.com/relay/relay/internal/testkit/lab"
)

func TestBacklogMovesToNoMailboxThatNobodyMayRead(t *testing.T) {
	lab.Run(t, func(t *testing.T, l *lab.Lab) {
		hub := l.Start("hub", partiesOf("a")+`routes: [{to: orders, webhook: {url: "http://away", proxy: none}}, {to: "*", mailbox: {}}]`)
		hub.As("a").Send("orders", "m", "")
		hub.Config.Routes = hub.Config.Routes[1:]
		_, reloadErr := hub.Reconfigure(t.Context(), hub.Config)
		hub.Stop()
		for way, err := range map[string]error{"reload": reloadErr, "start": hub.TryStart()} {
			if err == nil || !strings.Contains(err.Error(), `"orders"`) {
				t.Errorf("the %s gave %v", way, err)
			}
		}
	})
}
