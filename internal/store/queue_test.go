package store

import (
	"math/rand/v2"
	"reflect"
	"testing"

	"github.com/relay/relay/journal"
)

const queue = Queue("mailbox/orders")

func inUpdate(t *testing.T, test func(Tx)) {
	j, err := journal.Open(t.Context(), journal.Options{Dir: t.TempDir(), Node: "hub"})
	if err != nil {
		t.Fatal(err)
	}
	defer j.Close()
	err = j.Update(t.Context(), func(raw *journal.Tx) error {
		test(Write(raw))
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
}

func TestPickerGivesWhatALookUpWould(t *testing.T) {
	const length = 200
	random := rand.New(rand.NewPCG(1, 2))
	inUpdate(t, func(tx Tx) {
		for i := range uint64(length) {
			// Records go one by one, and in long rows as when a backlog moves, the last row among them.
			place := tx.Append(queue, &Record{Position: i, Data: []byte{byte(i)}})
			if random.IntN(10) == 0 || i%100 >= 70 {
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
	})
}

func TestPickerCrossesARowOfDeletedRecordsOnce(t *testing.T) {
	const length = 100
	inUpdate(t, func(tx Tx) {
		for range length {
			tx.TakeOut(tx.Append(queue, &Record{}))
		}
		picker := tx.Pick(queue)
		for number := range uint64(stepFrom) {
			picker.Record(number + 1)
		}
		// Without a reader, any further look into the journal would panic.
		picker.reader = Reader{}
		for number := uint64(stepFrom + 1); number <= length; number++ {
			if record := picker.Record(number); record != nil {
				t.Errorf("record %d is %+v", number, record)
			}
		}
	})
}
