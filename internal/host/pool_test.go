package host

import (
	"context"
	"errors"
	"io"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
)

func TestWhoeverHoldsFewestGetsTheNextDescriptor(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPool(10, 4)
		for p.tryTake("hanging") {
		}
		if p.held["hanging"] != 7 || !p.tryTake("healthy") {
			t.Fatalf("held: %v", p.held)
		}
		granted := make(chan string, 2)
		for _, holder := range []string{"hanging", "healthy"} {
			go func() {
				if p.take(t.Context(), holder, 1) == nil {
					granted <- holder
				}
			}()
			synctest.Wait()
		}
		p.give("hanging")
		if first := <-granted; first != "healthy" {
			t.Errorf("it went to %s", first)
		}
	})
}

func TestWaitThatIsGivenUpKeepsNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPool(1, 0)
		p.tryTake("a")
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		if err := p.take(ctx, "b", 1); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("got %v", err)
		}
		p.give("a")
		if p.used != 0 || len(p.held) != 0 || len(p.waiting) > 0 {
			t.Errorf("%d are used, by %v", p.used, p.held)
		}
	})
}

func TestPayloadIsWrittenAndReadWithoutADescriptorOfItsOwn(t *testing.T) {
	disk := vfs.NewMem()
	h := Host{descriptors: &descriptors{openFiles: newPool(0, 0), briefFiles: newPool(1, 0)}}
	file, err := h.OpenPayload(func() (vfs.File, error) { return disk.OpenReadWrite("payload", vfs.WriteCategoryUnspecified) })
	if err != nil {
		t.Fatal(err)
	}
	_, first := file.WriteAt([]byte("ab"), 0)
	_, second := file.WriteAt([]byte("c"), 2)
	data, read := io.ReadAll(io.NewSectionReader(file, 1, 10))
	if err := errors.Join(first, second, read, file.Sync(), file.Close()); err != nil || !slices.Equal(data, []byte("bc")) {
		t.Errorf("read %q: %v", data, err)
	}
}

func TestLargeClaimIsNotPassedBySmallOnesForEver(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPool(2, 0)
		p.tryTake("first")
		p.tryTake("second")
		granted := make(chan string, 3)
		ask := func(holder string, count int) {
			go func() {
				if p.take(t.Context(), holder, count) == nil {
					granted <- holder
				}
			}()
			synctest.Wait()
		}
		ask("large", 2)
		ask("small", 1)
		p.give("first")
		ask("late", 1)
		p.give("second")
		if first := <-granted; first != "large" {
			t.Errorf("it went to %s", first)
		}
	})
}
