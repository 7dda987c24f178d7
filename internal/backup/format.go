// Package backup copies a running node's store into one stream, and makes a new store of such a stream.
//
// A backup is the line "relay backup 1" and frames: a kind, a length of four bytes, a body, and the
// SHA-256 of all that came before. So nothing is used before it is checked, and only a backup that
// ends with its last frame is whole. This is a stored format.
package backup

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"hash"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/relay/relay/internal/store"
)

const (
	magic   = "relay backup "
	opening = magic + "1\n"
	// A frame is sent once it has fullFrame bytes. maxFrame leaves room for the largest value after that.
	fullFrame = 1 << 20
	maxFrame  = 64 << 20
)

type kind byte

// The kinds of frame, in the order in which they come.
const (
	originFrame kind = 'O' // an Origin, as JSON
	keysFrame   kind = 'K' // keys and values in turn, each after its length as a varint
	fileFrame   kind = 'F' // the name of a payload file
	dataFrame   kind = 'D' // the next bytes of that file
	endFrame    kind = 'E' // Contents, as JSON
	// A faultFrame can stand anywhere, and says in words why the node gave up.
	faultFrame kind = 'X'
)

// An Origin says whose state a backup holds. It has every change that was synced before Taken.
type Origin struct {
	Node    string    `json:"node"`
	StoreID string    `json:"store_id"`
	Taken   time.Time `json:"taken"`
}

// Contents count what a backup holds.
type Contents struct {
	// Queued counts the unsettled messages of each link. All mailboxes stand under one name.
	Queued      map[string]uint64 `json:"queued"`
	DeadLetters uint64            `json:"dead_letters"`
	Keys        uint64            `json:"keys"`
	Files       uint64            `json:"files"`
	// MissingFiles counts the payload files that the node itself had lost: they were gone, unreadable or spoilt.
	MissingFiles uint64 `json:"missing_files"`
	// Damaged names the first of their messages.
	Damaged []store.Ref `json:"damaged,omitempty"`
}

// A Manifest describes a whole backup.
type Manifest struct {
	Origin
	Contents
	Bytes int64 `json:"bytes"`
}

type frameWriter struct {
	out io.Writer
	sum hash.Hash
}

func (w *frameWriter) write(parts ...[]byte) error {
	for _, part := range parts {
		w.sum.Write(part)
		if _, err := w.out.Write(part); err != nil {
			return err
		}
	}
	return nil
}

func (w *frameWriter) frame(k kind, body []byte) error {
	if len(body) > maxFrame {
		return fmt.Errorf("a value of %d bytes is too large for a backup", len(body))
	}
	if err := w.write(binary.BigEndian.AppendUint32([]byte{byte(k)}, uint32(len(body))), body); err != nil {
		return err
	}
	return w.write(w.sum.Sum(nil))
}

// A frameReader holds one checked frame.
type frameReader struct {
	in     io.Reader
	sum    hash.Hash
	offset int64

	kind kind
	body []byte
}

func (r *frameReader) read(into []byte) error {
	n, err := io.ReadFull(r.in, into)
	r.sum.Write(into[:n])
	r.offset += int64(n)
	if err == io.EOF || err == io.ErrUnexpectedEOF { // one that is wrapped is the source's, and says more
		return fmt.Errorf("the backup is cut off after %d bytes", r.offset)
	}
	return err
}

func (r *frameReader) open() error {
	line := make([]byte, len(opening))
	switch err := r.read(line); {
	case !strings.HasPrefix(string(line), magic[:min(int(r.offset), len(magic))]):
		return errors.New("this is not a backup of a node; if it is compressed, unpack it first")
	case err != nil:
		return err
	case string(line) != opening:
		return errors.New("the backup is damaged, or has a later format and needs a newer release")
	}
	return r.next()
}

func (r *frameReader) next() error {
	var head [5]byte
	var stated [sha256.Size]byte
	if err := r.read(head[:]); err != nil {
		return err
	}
	size := binary.BigEndian.Uint32(head[1:])
	if size > maxFrame {
		return r.errDamaged()
	}
	r.kind, r.body = kind(head[0]), slices.Grow(r.body[:0], int(size))[:size]
	if err := r.read(r.body); err != nil {
		return err
	}
	computed := r.sum.Sum(nil)
	switch err := r.read(stated[:]); {
	case err != nil:
		return err
	case !bytes.Equal(computed, stated[:]):
		return r.errDamaged()
	case r.kind == faultFrame:
		return fmt.Errorf("the node gave the backup up: %.500s", r.body)
	}
	return nil
}

func (r *frameReader) errDamaged() error {
	return fmt.Errorf("the backup is damaged before byte %d", r.offset)
}

func appendField(to, field []byte) []byte {
	return append(binary.AppendUvarint(to, uint64(len(field))), field...)
}

func cutField(from []byte) (field, rest []byte, ok bool) {
	size, n := binary.Uvarint(from)
	if n <= 0 || size > uint64(len(from)-n) {
		return nil, nil, false
	}
	return from[n : n+int(size)], from[n+int(size):], true
}
