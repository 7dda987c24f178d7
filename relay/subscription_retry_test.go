package relay

import "testing"

func TestKafkaSubscriptionIsRefusedARetryPolicy(t *testing.T) {
	url := serveText(t, subscribingParties).url + "/v1/subscriptions/s"
	with := func(policy string) string {
		return `{"recipient":"orders","consumer":{"kafka":{"topic":"globex.orders"}},"policy":` + policy + `}`
	}
	wantAnswer(t, 400, "no effect", "PUT", url, with(`{"retry":{"attempts":3}}`), asGlobex...)
	wantAnswer(t, 201, "", "PUT", url, with(`{"retry":{},"expiry":"1h"}`), asGlobex...)
}
