package main

import (
	"net/http"
	"strings"
	"testing"
)

func TestStatusNamesTheMessageOnWhichAFilterFailed(t *testing.T) {
	n := openNode(t, "")
	definition := `{"recipient":"erp","filter":"body.total > 1","consumer":{"mailbox":"audit"}}`
	request, err := http.NewRequest(http.MethodPut, n.url+"/v1/subscriptions/large", strings.NewReader(definition))
	succeed(t, err)
	response, err := http.DefaultClient.Do(request)
	succeed(t, err)
	succeed(t, response.Body.Close())
	exits(t, 0, "send", n.partner, "erp", saved(t, "order-7", "<total/>"), "--id-from=name")
	exits(t, 0, "status", n.admin).has("LAST MISSED", "anonymous/large 1 anonymous/order-7")
	exits(t, 0, "status", n.admin, "--json").has(`"id":"order-7"`)
}
