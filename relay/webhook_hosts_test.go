package relay_test

import (
	"net/http"
	"testing"

	"github.com/relay/relay/internal/testkit/lab"
)

func TestSubscriberCannotDisguiseAHostThatItMayNotCall(t *testing.T) {
	lab.Run(t, func(t *testing.T, l *lab.Lab) {
		hub := l.Start("hub", partiesOf("a")+`subscriptions: {webhook_hosts: ["*.hooks.example", "!admin.hooks.example"], networks: [10.0.0.0/8]}`)
		for webhook, allowed := range map[string]bool{
			`{"url":"http://a.hooks.example/"}`:                                           true,
			`{"url":"http://a.hooks.example/","headers":{"Host":"b.hooks.example:8080"}}`: true,
			`{"url":"http://[::ffff:10.0.0.1%25.hooks.example]/"}`:                        false,
			`{"url":"http://ａdmin.hooks.example/"}`:                                       false,
			`{"url":"http://a.hooks.example/","headers":{"host":"payroll.example"}}`:      false,
		} {
			answer := hub.As("a").Try(http.MethodPut, "/v1/subscriptions/s", `{"recipient":"a","consumer":{"webhook":`+webhook+`}}`)
			if allowed && answer.Code/100 != 2 || !allowed && answer.Code != http.StatusForbidden {
				t.Errorf("%s got %d", webhook, answer.Code)
			}
		}
	})
}
