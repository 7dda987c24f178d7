package store

import (
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/relay/relay/hop"
)

// This fails for a field that is added to the envelope and not to EnvelopeSize.
func TestEveryFieldOfAnEnvelopeThatCanGrowIsCharged(t *testing.T) {
	text := strings.Repeat("x", 1000)
	for _, field := range reflect.VisibleFields(reflect.TypeFor[hop.Envelope]()) {
		record := Record{Account: RecipientAccount("party/a", "b")}
		value := reflect.ValueOf(&record.Envelope).Elem().FieldByIndex(field.Index)
		switch value.Interface().(type) {
		case bool, int, int64, uint64, [2]uint64, time.Time, hop.Digest:
			continue
		case string, hop.Derivation:
			value.SetString(text)
		case map[string]string:
			value.Set(reflect.ValueOf(map[string]string{text[:500]: text[500:]}))
		default:
			t.Fatalf("%s is a %s: count it in EnvelopeSize if it can grow, and add the type here", field.Name, field.Type)
		}
		if charge := record.Charge(); charge != 1000 {
			t.Errorf("1000 bytes in %s are charged as %d", field.Name, charge)
		}
		record.Account = "party/a"
		if charge := record.Charge(); charge != leastEnvelopeCharge {
			t.Errorf("with %s, a record of the first format would give back %d bytes", field.Name, charge)
		}
	}
}
