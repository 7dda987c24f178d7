package ebms_test

import (
	"bytes"
	"errors"
	"reflect"
	"testing"

	"github.com/relay/relay/internal/as4/ebms"
	"github.com/relay/relay/internal/as4/wssec"
)

// FuzzRead holds that any input is accepted or refused with an error that can be sent, and leaves nothing held.
func FuzzRead(f *testing.F) {
	token := ebms.Security{Token: wssec.NewUsernameToken("buyer", "sesame", noon)}
	receipt := pack(f, invoice(), signed()).accepted(f, mustBeSigned()).Receipt().Message(ebms.Info{ID: "r", RefTo: "1"})
	small := []ebms.Part{zipped(part("a@x", "a/b", "first")), part("b@x", "text/xml", "<second/>"), inBody("<third/>")}
	for _, w := range []wire{
		pack(f, invoice(small...), ebms.Security{}), pack(f, invoice(small...), signed()), pack(f, invoice(small...), sealed()),
		pack(f, pull(), token), pack(f, receipt, ebms.Security{}),
		pack(f, ebms.Errorf(ebms.Other, "no").Message(ebms.Info{ID: "e"}), ebms.Security{Signer: sender(), KeyReference: wssec.IssuerSerial}),
	} {
		f.Add([]byte(w.body))
		f.Add([]byte(w.body[:len(w.body)-55])) // within the last part
		f.Add([]byte("POST /as4 HTTP/1.1\r\nContent-Type: " + w.contentType + "\r\n\r\n" + w.body))
	}
	f.Fuzz(func(t *testing.T, capture []byte) {
		var s shelf
		storage := ebms.Storage{Spool: s.spool, MaxPayload: 1 << 20}
		r, err := ebms.ReadCapture(t.Context(), capture, storage)
		if err == nil {
			if err = r.Verify(t.Context(), ebms.Policy{Keys: []*wssec.KeyPair{receiver()}}); err == nil {
				err = r.Unpack(t.Context())
			}
			r.Close()
			r, _ = ebms.ReadCapture(t.Context(), capture, storage)
			r.Inspect(t.Context(), ebms.Means{})
			r.Close()
		}
		if refusal, ok := errors.AsType[*ebms.Error](err); ok && !refusal.Code.Temporary() {
			pack(t, refusal.Message(ebms.Info{ID: "e@x"}), ebms.Security{})
		} else if err != nil {
			t.Errorf("not a permanent ebMS error: %v", err)
		}
		if s.held.Load() != 0 {
			t.Errorf("%d payloads are held", s.held.Load())
		}
	})
}

// FuzzTampering holds that no change to a signed message changes what is read from it.
func FuzzTampering(f *testing.F) {
	w := pack(f, invoice(part("a@x", "a/b", "first"), inBody("<pay>100</pay>")), signed())
	want := w.accepted(f, mustBeSigned())
	f.Add(uint(0), uint(0), uint(0), uint(0), "")
	f.Add(uint(len(w.body)-900), uint(0), uint(0), uint(0), "<!-- -->")
	f.Add(uint(300), uint(20), uint(3000), uint(900), "<aside>")
	f.Fuzz(func(t *testing.T, at, drop, from, take uint, insert string) {
		size := uint(len(w.body))
		at, from = at%size, from%size
		changed := w
		changed.body = w.body[:at] + insert + w.body[from:][:take%(size-from)] + w.body[at:][drop%(size-at):]
		got, err := changed.open(mustBeSigned(), ebms.Storage{})
		if err != nil {
			return
		}
		if !reflect.DeepEqual(got.References, want.References) || got.User.Action != want.User.Action || !reflect.DeepEqual(got.User.From, want.User.From) ||
			string(content(t, got.User.Parts[0])) != "first" || !bytes.HasSuffix(content(t, got.User.Parts[1]), []byte(">100</pay>")) {
			t.Errorf("accepted %q", changed.body)
		}
	})
}
