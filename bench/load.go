package main

import (
	"bufio"
	"bytes"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/relay/relay/internal/testkit/workload"
)

// lastAnswerTimeout is how long after the end of a round its last answers may take.
const lastAnswerTimeout = 30 * time.Second

// A load keeps one request under way on each connection. It shares the machine
// with what it measures, so it writes to sockets itself and remembers only counts.
type load struct {
	round
	address     string
	connections int
}

// A tally counts a connection's acknowledgements: all, and those within the measured time.
type tally struct{ all, measured int }

func (l load) run(ctx context.Context) ([]tally, error) {
	tallies := make([]tally, l.connections)
	begin := time.Now().Add(l.warmUp)
	all, ctx := errgroup.WithContext(ctx)
	for i := range tallies {
		all.Go(func() (err error) {
			tallies[i], err = l.drive(ctx, newSeries(l.seed, i, l.connections), begin, begin.Add(l.duration))
			return err
		})
	}
	return tallies, all.Wait()
}

func (l load) drive(ctx context.Context, messages *series, begin, end time.Time) (t tally, err error) {
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", l.address)
	if err != nil {
		return t, err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	if err := conn.SetDeadline(end.Add(lastAnswerTimeout)); err != nil {
		return t, err
	}

	head := fmt.Sprintf("POST /v1/to/%s HTTP/1.1\r\nHost: %s\r\nAuthorization: Bearer %s\r\n"+
		"Content-Type: application/octet-stream\r\nContent-Length: %d\r\n", recipient, l.address, token, payloadSize)
	answers := bufio.NewReader(conn)
	var request []byte
	var answer bytes.Buffer
	for {
		m := messages.next()
		request = fmt.Appendf(request[:0], "%sIdempotency-Key: %s\r\nRelay-Group: %s\r\n\r\n", head, m.ID, m.Group)
		request = append(request, m.Payload...)
		if _, err := conn.Write(request); err != nil {
			return t, err
		}
		if err := readAcknowledgement(answers, &answer); err != nil {
			return t, err
		}
		t.all++
		now := time.Now()
		if now.After(end) {
			return t, nil
		}
		if now.After(begin) {
			t.measured++
		}
	}
}

func readAcknowledgement(answers *bufio.Reader, body *bytes.Buffer) error {
	response, err := http.ReadResponse(answers, nil)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	body.Reset()
	if _, err := body.ReadFrom(io.LimitReader(response.Body, 1<<16)); err != nil {
		return err
	}
	if response.StatusCode/100 != 2 {
		return fmt.Errorf("the server answered %s: %.300s", response.Status, body)
	}
	return nil
}

func (l load) rate(tallies []tally) float64 {
	measured := 0
	for _, t := range tallies {
		measured += t.measured
	}
	return float64(measured) / l.duration.Seconds()
}

// history makes the acknowledged messages again, now that the clock has stopped.
func (l load) history(tallies []tally) *workload.History {
	history := new(workload.History)
	for i, t := range tallies {
		messages := newSeries(l.seed, i, l.connections)
		for range t.all {
			m := messages.next()
			history.Sent(m)
			history.Acknowledged(m.ID)
		}
	}
	return history
}
