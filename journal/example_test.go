package journal_test

import (
	"context"
	"fmt"
	"os"

	"github.com/relay/relay/journal"
)

func Example() {
	ctx := context.Background()
	dir, _ := os.MkdirTemp("", "journal")
	defer os.RemoveAll(dir)
	j, err := journal.Open(ctx, journal.Options{Dir: dir, Node: "example"})
	if err != nil {
		panic(err)
	}
	defer j.Close()

	// The check and the write are one step, and nil means that it is on disk.
	for range 2 {
		fmt.Println(j.Update(ctx, func(tx *journal.Tx) error {
			if tx.Get([]byte("invoice-4711")) == nil {
				tx.Set([]byte("invoice-4711"), []byte("paid"))
				tx.Add("invoices", 1)
			}
			return nil
		}))
	}
	_ = j.View(func(r *journal.Reader) error {
		fmt.Println(r.Count("invoices"), "invoice")
		return nil
	})
	// Output:
	// <nil>
	// <nil>
	// 1 invoice
}
