package store

import (
	"encoding/hex"
	"fmt"
	"math/rand/v2"
	"reflect"
	"testing"
	"time"

	"github.com/relay/relay/hop"
)

// fill gives each stored field a random value, with a chance of one in rarity.
func fill(v reflect.Value, random *rand.Rand, rarity int) {
	switch {
	case !v.CanSet():
	case v.Kind() == reflect.Struct && v.Type() != reflect.TypeFor[time.Time]():
		for i := range v.NumField() {
			if v.Type().Field(i).Tag.Get("cbor") != "-" {
				fill(v.Field(i), random, rarity)
			}
		}
	case random.IntN(rarity) > 0:
	case v.Kind() == reflect.Struct:
		v.Set(reflect.ValueOf(time.Unix(random.Int64N(1<<36)-1<<35, random.Int64N(1e9)).UTC()))
	case v.Kind() == reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
		fill(v.Elem(), random, 2)
	case v.Kind() == reflect.Map:
		v.Set(reflect.ValueOf(map[string]string{"a": "", fmt.Sprint(random.Int()): "b"}))
	case v.Kind() == reflect.Slice:
		v.Set(reflect.MakeSlice(v.Type(), 2, 2))
		fallthrough
	case v.Kind() == reflect.Array:
		for i := range v.Len() {
			fill(v.Index(i), random, 2)
		}
	case v.Kind() == reflect.String:
		v.SetString(fmt.Sprintf("\xff%*d", random.IntN(200), random.Int()))
	case v.CanInt():
		v.SetInt(int64(random.Uint64()))
	case v.CanUint():
		v.SetUint(random.Uint64())
	default:
		v.SetBool(true)
	}
}

func checkPacking[T packable](t *testing.T) (packedOnes int) {
	t.Helper()
	for seed := range uint64(3000) {
		var value, before T
		for _, v := range []*T{&value, &before} {
			fill(reflect.ValueOf(v).Elem(), rand.New(rand.NewPCG(seed, 0)), 1+int(seed%30))
		}
		data := pack(Reader{}, nil, &value)
		if data[0] == packed || data[0] == packedWithStamps {
			packedOnes++
		}
		got, rest := unpack[T](Reader{}, append(data, "next"...))
		if !reflect.DeepEqual(value, before) || !reflect.DeepEqual(*got, before) || string(rest) != "next" {
			t.Fatalf("seed %d: packing left\n%+v\nof\n%+v\nand unpacking gave\n%+v\nbefore %q", seed, value, before, *got, rest)
		}
	}
	return packedOnes
}

func TestEveryFieldSurvivesPacking(t *testing.T) {
	for name, count := range map[string]int{
		"records":    checkPacking[Record](t),
		"identities": checkPacking[Identity](t),
		"outcomes":   checkPacking[hop.Outcome](t),
	} {
		if count < 100 {
			t.Errorf("only %d %s were packed", count, name)
		}
	}
}

func TestPackedFormatStays(t *testing.T) {
	trail := []hop.Event{{Node: "n", Event: "e", At: time.Unix(1, 2), Code: "c", Reason: "r"}}
	record := Record{StoredAt: 5, Position: 6, Data: []byte("apart"), Account: "l", Via: "m", Copy: &Copy{Subscription: 7, Era: 8}, Envelope: hop.Envelope{
		ID: "a", From: "b", To: "c", Group: "d", Conversation: "e", Type: "f", ContentType: "g", TraceParent: "h", Derived: "i", Original: "j",
		Subscription: "k", Size: 1, Sequence: 2, SubscriptionVersion: 3, Hops: 4, Idempotent: true, Properties: map[string]string{"n": "o"},
	}}
	identity := Identity{
		Age: Age{1, 2}, To: "a", Group: "b", Conversation: "c", Place: Queue("d").Place(3), Via: "e", State: "f", Sequence: 2, Hops: 4, Copy: true, Beyond: trail,
	}
	digest, packedTrail := hex.EncodeToString(make([]byte, 32)), "01"+"01010101"+"6e656372"+"0102"
	for want, got := range map[string][]byte{
		"00" + "01010101010101010101010101" + "6162636465666768696a6b6c6d" + digest + "010203040506" + "0100" + "0101016e6f" + "00" + "01070800": pack(Reader{}, nil, &record),

		"00" + "010101010101" + "616263646566" + digest + "02010304" + "0001" + packedTrail: pack(Reader{}, nil, &identity),

		"00" + "010101" + "616263" + digest + packedTrail: pack(Reader{}, nil, &hop.Outcome{From: "a", ID: "b", State: "c", Trail: trail}),

		"02" + "010101" + "616263" + digest + packedTrail + "09": pack(Reader{}, nil, &hop.Outcome{From: "a", ID: "b", State: "c", Trail: trail, Stamp: 9}),
	} {
		if hex.EncodeToString(got) != want {
			t.Errorf("got\n%x, want\n%s", got, want)
		}
	}
}

func TestCutOffPackedValueIsRefused(t *testing.T) {
	data := pack(Reader{}, nil, &hop.Outcome{From: "acme", ID: "1", Trail: []hop.Event{{Node: "hub"}}})
	for size := 1; size < len(data); size++ {
		func() {
			defer func() {
				if cause := recover(); cause == nil || reflect.TypeOf(cause).Name() != "abandoned" {
					t.Errorf("%d of %d bytes: got %v, want the read abandoned", size, len(data), cause)
				}
			}()
			unpack[hop.Outcome](Reader{}, data[:size])
		}()
	}
}
