package api

import (
	"bytes"
	"compress/gzip"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

// claimLargest has a party stall a batch of the largest size.
func (c *crowd) claimLargest(party string) {
	r := c.unfinished(party, "POST /v1/batch", "")
	r.ContentLength = maxBatchBytes
	c.stall(r)
}

// unsized returns requests whose headers do not tell how large their batch is.
func (c *crowd) unsized(party, batch string) []*http.Request {
	chunked := c.request(party, "POST /v1/batch", strings.NewReader(batch))
	chunked.ContentLength = -1
	var zipped bytes.Buffer
	zipper := gzip.NewWriter(&zipped)
	_, err := zipper.Write([]byte(batch))
	must(c.t, err)
	must(c.t, zipper.Close())
	return []*http.Request{chunked, c.request(party, "POST /v1/batch", &zipped, "Content-Encoding: gzip")}
}

func TestStalledPartiesDoNotStopASmallBodyOfUnknownSize(t *testing.T) {
	inCrowd(t, func(t *testing.T, c *crowd) {
		for _, party := range []string{"p1", "p1", "p2"} {
			c.claimLargest(party)
		}
		padding := megabyte[:100_000]
		ack := c.request("p3", "POST /v1/mailboxes/box/ack", strings.NewReader(padding))
		ack.ContentLength = -1
		began := time.Now()
		for _, r := range c.unsized("p3", `{"to":"p4","body":"`+padding+`"}`) {
			w := httptest.NewRecorder()
			c.handler.ServeHTTP(w, r)
			equal(t, w.Code, http.StatusAccepted)
		}
		w := httptest.NewRecorder()
		c.handler.ServeHTTP(w, ack)
		equal(t, w.Code, http.StatusBadRequest) // it was read, and is not JSON
		equal(t, time.Since(began), 0)
	})
}

func TestBatchOfUnknownSizeWaitsOnceItOutgrowsItsRoom(t *testing.T) {
	for name, batch := range map[string]string{
		"by its text":     `{"to":"p4"}` + strings.Repeat(" ", 2<<20),
		"by its receipts": strings.Repeat(`{"to":"p4"}`, maxBatchMessages),
	} {
		t.Run(name, func(t *testing.T) {
			inCrowd(t, func(t *testing.T, c *crowd) {
				for _, party := range []string{"p1", "p1", "p2"} {
					c.claimLargest(party)
				}
				for _, r := range c.unsized("p3", batch) {
					equal(t, refusals([]*httptest.ResponseRecorder{c.stall(r)}), 1)
				}
			})
		})
	}
}

func TestBatchesOfUnknownSizeThatWaitedForRoomAreStoredWhole(t *testing.T) {
	inCrowd(t, func(t *testing.T, c *crowd) {
		for _, party := range []string{"p1", "p1", "p2"} {
			c.claimLargest(party)
		}
		answers := make(chan answer)
		requests := c.unsized("p3", `{"to":"p4"}`+strings.Repeat(" ", 2<<20)+`{"to":"p4"}`)
		for _, r := range requests {
			go func() {
				w := httptest.NewRecorder()
				c.handler.ServeHTTP(w, r.WithContext(t.Context()))
				answers <- answer{t, w.Code, w.Header(), w.Body.String()}
			}()
		}
		synctest.Wait()
		c.disperse()
		for range requests {
			equal(t, len((<-answers).receipts()), 2)
		}
	})
}
