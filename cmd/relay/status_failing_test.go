package main

import (
	"net/http"
	"testing"
)

func TestStatusNamesAMessageThatKeepsFailing(t *testing.T) {
	n := openNode(t, "")
	exits(t, 0, "send", n.partner, "erp", saved(t, "invoice", "a"), "--id-from=name")
	// The second pull is answered once the first one's lease has run out.
	for _, query := range []string{"lease=1ms", "lease=1h&wait=1m"} {
		response, err := http.Post(n.url+"/v1/mailboxes/erp/pull?"+query, "", nil)
		succeed(t, err)
		succeed(t, response.Body.Close())
	}
	exits(t, 0, "status", n.admin).has("anonymous/invoice mailbox/* 1 erp attempt 1: its lease ran out")
}
