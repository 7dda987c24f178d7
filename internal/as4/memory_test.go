package as4_test

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
)

func TestStrangersWithLargeEnvelopesAreTurnedAwayAndKeepNoPartnerOut(t *testing.T) {
	run(t, func(t *testing.T, w world) {
		east := w.east(setup{}).Handler()
		const strangers = 100
		unfinished, hangUp := io.Pipe()
		large := "<a>" + strings.Repeat("x", 900_000)
		var answers []*httptest.ResponseRecorder
		var calls sync.WaitGroup
		defer calls.Wait()
		defer hangUp.Close()
		for range strangers {
			request, answer := httptest.NewRequest(http.MethodPost, "/as4", io.MultiReader(strings.NewReader(large), unfinished)), httptest.NewRecorder()
			request.Header.Set("Content-Type", "application/soap+xml")
			calls.Go(func() { east.ServeHTTP(answer, request) })
			synctest.Wait()
			answers = append(answers, answer)
		}
		held := 0
		for _, answer := range answers {
			if answer.Code != http.StatusServiceUnavailable {
				held++
			}
		}
		if held == 0 || held*len(large) > 32<<20 {
			t.Errorf("the node holds %d envelopes", held)
		}
		sent := pack(t, invoice("1@west"), westToEast())
		sent.post(east).wantReceipt(t, "1@west", sent)
	})
}

func TestHeadersOfUnfinishedRequestsCountAgainstTheNodesMemory(t *testing.T) {
	run(t, func(t *testing.T, w world) {
		east := w.east(setup{}).Handler()
		unfinished, hangUp := io.Pipe()
		large := strings.Repeat("x", 60<<10)
		var calls sync.WaitGroup
		defer calls.Wait()
		defer hangUp.Close()
		for held := 0; held <= 96<<20; held += len(large) {
			request, answer := httptest.NewRequest(http.MethodPost, "/as4", unfinished), httptest.NewRecorder()
			request.Header.Set("Content-Type", "application/soap+xml")
			request.Header.Set("X-Large", large)
			calls.Go(func() { east.ServeHTTP(answer, request) })
			synctest.Wait()
			if answer.Code == http.StatusTooManyRequests {
				return
			}
		}
		t.Error("the node holds more than one party's share")
	})
}
