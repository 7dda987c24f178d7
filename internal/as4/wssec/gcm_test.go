package wssec

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"testing"
	"testing/iotest"
)

func TestStreamsAreTheStandardLibrarysGCMAndRefuseAnyChange(t *testing.T) {
	random := rand.NewChaCha8([32]byte{})
	noise := func(size int) []byte {
		data := make([]byte, size)
		_, _ = random.Read(data)
		return data
	}
	for _, keySize := range []int{16, 24, 32} {
		key, err := NewContentKey(noise(keySize))
		if err != nil {
			t.Fatal(err)
		}
		open := func(sealed []byte, size int) ([]byte, error) {
			r, err := key.Open(iotest.HalfReader(bytes.NewReader(sealed)), int64(size))
			if err != nil {
				return nil, err
			}
			return io.ReadAll(r)
		}
		for _, size := range []int{0, 1, 15, 16, 17, 1000, chunkSize - 1, chunkSize, chunkSize + 1, 2 * chunkSize, 3*chunkSize + 4099} {
			plain := noise(size)
			sealed, err := io.ReadAll(key.seal(iotest.DataErrReader(bytes.NewReader(plain)), int64(size)))
			if err != nil || !bytes.Equal(sealed[ivSize:], key.gcm.Seal(nil, sealed[:ivSize], plain, nil)) {
				t.Fatalf("%d bytes are encrypted wrongly: %v", size, err)
			}
			if got, err := open(sealed, len(sealed)); err != nil || !bytes.Equal(got, plain) {
				t.Errorf("%d bytes are decrypted wrongly: %v", size, err)
			}
			for _, at := range []int{0, ivSize, len(sealed) / 2, len(sealed) - tagSize - 1, len(sealed) - 1} {
				changed := bytes.Clone(sealed)
				changed[at] ^= 1
				if _, err := open(changed, len(sealed)); !errors.Is(err, ErrNotAuthentic) {
					t.Errorf("%d bytes with a change at %d: got %v", size, at, err)
				}
			}
			for _, length := range []int{ivSize, len(sealed) - tagSize, len(sealed) - 1} {
				for _, said := range []int{length, len(sealed)} {
					if _, err := open(sealed[:length], said); err == nil {
						t.Errorf("%d bytes were taken when cut to %d", len(sealed), length)
					}
				}
			}
		}
	}
}
