package api

import (
	"bufio"
	"bytes"
	"encoding/base64"
	"encoding/json"
	"net/http"
	"sync"
)

var answerBuffers = sync.Pool{New: func() any { return bufio.NewWriterSize(nil, 32<<10) }}

// writeLease answers a pull. It encodes each payload as it goes out, so that a slow reader holds no second copy.
func (x *exchange) writeLease(lease leaseAnswer) {
	x.beginJSON(http.StatusOK, plainJSON)
	// A bufio.Writer keeps its first error for Flush.
	w := answerBuffers.Get().(*bufio.Writer)
	w.Reset(x)
	defer answerBuffers.Put(w)
	defer w.Reset(nil)

	messages := lease.Messages
	lease.Messages = []leasedMessage{}
	writeOpen(w, &lease, "]}")
	for i := range messages {
		if i > 0 {
			_ = w.WriteByte(',')
		}
		writeLeased(w, &messages[i])
	}
	_, _ = w.WriteString("]}\n")
	abortOn(w.Flush())
}

func writeLeased(w *bufio.Writer, m *leasedMessage) {
	body := m.Body
	m.Body = nil
	writeOpen(w, m, "}")
	if body != nil {
		_, _ = w.WriteString(`,"body_base64":"`)
		encoder := base64.NewEncoder(base64.StdEncoding, w)
		_, _ = encoder.Write(body)
		_ = encoder.Close()
		_ = w.WriteByte('"')
	}
	_ = w.WriteByte('}')
}

// writeOpen writes a value's JSON without its closing brackets, so that more can follow.
func writeOpen(w *bufio.Writer, value any, closing string) {
	text, err := json.Marshal(value)
	abortOn(err)
	_, _ = w.Write(bytes.TrimSuffix(text, []byte(closing)))
}
