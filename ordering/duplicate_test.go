package ordering

import (
	"strings"
	"testing"
	"time"

	"github.com/relay/relay/hop"
)

// The table of ebXML Messaging 7.4.1.
func TestIdempotentFollowsAgreementAndMessage(t *testing.T) {
	yes, no := new(true), new(false)
	for i, c := range []struct {
		agreement Idempotence
		asked     *bool
		want      bool
		code      hop.Code
	}{
		{Always, yes, true, ""}, {Always, no, false, hop.Inconsistent}, {Always, nil, true, ""},
		{Never, yes, false, hop.Inconsistent}, {Never, no, false, ""}, {Never, nil, false, ""},
		{PerMessage, yes, true, ""}, {PerMessage, no, false, ""}, {PerMessage, nil, false, ""},
	} {
		if got, err := c.agreement.Resolve(c.asked); got != c.want || hop.CodeOf(err) != c.code {
			t.Errorf("row %d: got %v, %v", i, got, err)
		}
	}
}

func TestWindowEndsByTimeOrCount(t *testing.T) {
	w := Window{Time: time.Hour, Count: 3}
	if !w.Remembers(time.Hour-1, 2) || w.Remembers(time.Hour, 0) || w.Remembers(0, 3) {
		t.Error("the window's edges are wrong")
	}
	if !(Window{Time: time.Hour}).Remembers(0, 1<<40) {
		t.Error("a window without a count counted")
	}
}

func TestConflictNamesWhatDiffers(t *testing.T) {
	for want, other := range map[string]Content{
		"payload": {Digest: hop.Digest{1}}, "recipient": {To: "b"}, "group": {Group: "g"}, "sequence": {Sequence: 1},
	} {
		if err := other.Repeats(Content{}); hop.CodeOf(err) != hop.IDConflict || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v", want, err)
		}
		if err := other.Repeats(other); err != nil {
			t.Errorf("%s: a repeat got %v", want, err)
		}
	}
}
