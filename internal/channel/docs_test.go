package channel

import (
	"bytes"
	"encoding/hex"
	"io/fs"
	"os"
	"reflect"
	"regexp"
	"strings"
	"testing"

	"github.com/relay/relay/hop"
)

var project = os.DirFS("../..")

func read(t *testing.T, path string) string {
	t.Helper()
	text, err := fs.ReadFile(project, path)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

// This also pins the wire format.
func TestProtocolsExampleIsWhatTheEncoderWrites(t *testing.T) {
	var digits strings.Builder
	for _, line := range regexp.MustCompile(`(?m)^ {4}([0-9a-f ]+?)(  .*)?$`).FindAllStringSubmatch(read(t, "docs/protocol.md"), -1) {
		digits.WriteString(strings.ReplaceAll(line[1], " ", ""))
	}
	want := Encode(headWith(someBatch), Frames{}.Message(&someEnvelope, []byte("hi")))
	if got, err := hex.DecodeString(digits.String()); err != nil || !bytes.Equal(got, want) {
		t.Errorf("the page has %s, and the encoder writes %x", digits.String(), want)
	}
}

func TestProtocolListsEveryKey(t *testing.T) {
	page := read(t, "docs/protocol.md")
	for _, value := range []any{Head{}, Terms{}, Batch{}, Mark{}, Fragment{}, hop.Envelope{}, hop.Outcome{}, hop.Event{}, hop.Error{}} {
		kind := reflect.TypeOf(value)
		for _, field := range reflect.VisibleFields(kind) {
			key, _, isKey := strings.Cut(field.Tag.Get("cbor"), ",")
			name := strings.Join(regexp.MustCompile(`[A-Z]+[a-z]*`).FindAllString(field.Name, -1), "_?")
			if isKey && !regexp.MustCompile(`(?i)\b`+key+"[ |]+`"+name+"`").MatchString(page) {
				t.Errorf("the page lacks key %s of %s, %s", key, kind.Name(), field.Name)
			}
		}
	}
}
