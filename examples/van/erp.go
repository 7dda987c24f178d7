package main

import (
	"io"
	"net/http"
	"net/http/httptest"
	"sync/atomic"

	"github.com/relay/relay/internal/testkit/workload"
)

const maxDocumentBytes = 1 << 20

// An erp is the recipient: a webhook that records each call in the history that judges the run.
type erp struct {
	*httptest.Server
	history workload.History
	calls   atomic.Int64
}

func startERP() *erp {
	e := &erp{}
	e.Server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		document, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxDocumentBytes))
		if err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		e.calls.Add(1)
		e.history.Called(workload.Message{ID: r.Header.Get("Relay-Id"), Group: r.Header.Get("Relay-Group"), Payload: document})
	}))
	return e
}
