package store

import (
	"math/rand/v2"
	"reflect"
	"testing"

	"github.com/relay/relay/journal"
)

func TestPickerGivesWhatALookUpWould(t *testing.T) {
	j, err := journal.Open(t.Context(), journal.Options{Dir: t.TempDir(), Node: "hub"})
	if err != nil {
		t.Fatal(err)
	}
	defer j.Close()
	const queue, length = Queue("mailbox/orders"), 200
	random := rand.New(rand.NewPCG(1, 2))
	err = j.Update(t.Context(), func(raw *journal.Tx) error {
		tx := Write(raw)
		for i := range uint64(length) {
			if place := tx.Append(queue, &Record{Position: i, Data: []byte{byte(i)}}); random.IntN(10) == 0 {
				tx.TakeOut(place)
			}
		}
		picker, number := tx.Pick(queue), uint64(0)
		for range 2000 {
			if number++; random.IntN(15) == 0 {
				number = random.Uint64N(length)
			}
			if got, want := picker.Record(number), tx.Record(queue.Place(number)); !reflect.DeepEqual(got, want) {
				t.Errorf("record %d is %+v, want %+v", number, got, want)
			}
		}
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
}
