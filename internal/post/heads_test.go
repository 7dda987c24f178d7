package post

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"runtime"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/relay/relay/internal/host"
	"github.com/relay/relay/internal/link"
	"github.com/relay/relay/internal/testkit"
)

func liveMiB() int64 {
	runtime.GC()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc >> 20)
}

func rationed(t *testing.T, machine host.Host) context.Context {
	t.Helper()
	ctx, err := host.Ration(host.With(t.Context(), machine))
	if err != nil {
		t.Fatal(err)
	}
	return ctx
}

func TestLargeHeadsOfOneReceiverTakeLittleMemoryAndStopNoOther(t *testing.T) {
	var head strings.Builder
	head.WriteString("HTTP/1.1 200 OK\r\nContent-Length: 1\r\n")
	for i := 0; head.Len() < 60_000; i++ {
		fmt.Fprintf(&head, "%x:\r\n", i)
	}
	for name, stalled := range map[string]string{"in the head": head.String(), "in the body": head.String() + "\r\n"} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				answers := map[string]string{"stalling:80": stalled, "sound:80": head.String() + "\r\nx"}
				ctx := rationed(t, host.Host{Dial: func(_ context.Context, _, address string) (net.Conn, error) {
					near, far, cut := testkit.Pipe(func() bool { return true })
					t.Cleanup(cut)
					go func() {
						_, _ = http.ReadRequest(bufio.NewReader(far))
						_, _ = io.WriteString(far, answers[address])
					}()
					return near, nil
				}})
				const concurrency = 32
				call := func(client *Client) link.Result {
					header := http.Header{"Connection": {"close"}}
					return client.Post(ctx, header, link.Bytes(nil), func(answer *Answer) link.Result {
						_, _ = io.Copy(io.Discard, answer)
						return answer.Judge()
					})
				}
				dial := func(name string) *Client {
					return New(ctx, Options{URL: &url.URL{Scheme: "http", Host: name}, Concurrency: concurrency, Timeout: time.Minute})
				}
				before, stalling := liveMiB(), dial("stalling")
				var calls sync.WaitGroup
				for range concurrency {
					calls.Go(func() { call(stalling) })
				}
				synctest.Wait()
				if held := liveMiB() - before; held > 14 {
					t.Errorf("the calls hold %d MiB", held)
				}
				began := time.Now()
				if result := call(dial("sound")); result.Verdict != link.Done || time.Since(began) > 0 {
					t.Errorf("another receiver's call gave %+v after %v", result, time.Since(began))
				}
				calls.Wait()
			})
		})
	}
}

func TestManyLargeHeadsOverTLSAreAllRead(t *testing.T) {
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Filler", strings.Repeat("x", 60_000))
		_, _ = io.WriteString(w, "taken")
	}))
	defer server.Close()
	ctx := rationed(t, host.Host{})
	address := &url.URL{Scheme: "https", Host: server.Listener.Addr().String()}
	client := New(ctx, Options{URL: address, TLS: server.Client().Transport.(*http.Transport).TLSClientConfig, Concurrency: 12, Timeout: time.Minute})
	defer client.Close()
	var calls sync.WaitGroup
	for range 12 {
		calls.Go(func() {
			for range 3 {
				if result := client.Post(ctx, client.Header(), link.Bytes(nil), (*Answer).Judge); result.Verdict != link.Done {
					t.Errorf("%+v", result)
				}
			}
		})
	}
	calls.Wait()
}
