package backup

import (
	"crypto/sha256"
	"errors"
	"io"
	"math"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/store"
)

// mostNamed bounds the list of damaged messages, since a failing disk may take them all.
const mostNamed = 100

// A payload is what a message's record says of its file.
type payload struct {
	message store.Ref
	size    int64
	digest  hop.Digest
}

// notePayload is shown every key, which spares a second walk through all records.
func (w *writer) notePayload(r store.Reader, key, value []byte) {
	// What was rejected for its digest has always failed to match it.
	if record := r.RecordWithFile(key, value); record != nil && record.Alias == nil {
		w.payloads[record.File] = payload{record.Ref(), record.Envelope.Size, record.Envelope.Digest}
	}
}

func (w *writer) sendFiles(r store.Reader) error {
	unwritten := map[string]bool{}
	for _, fragments := range r.AllFragments() {
		unwritten[fragments.File] = fragments.Size == 0
	}
	buffer := make([]byte, fullFrame)
	for name := range r.FilesInUse() {
		if unwritten[name] {
			continue
		}
		sound, err := w.sendFile(name, buffer)
		if err != nil {
			return err
		}
		// One damaged message must not leave all others without a backup.
		if !sound {
			w.noteDamaged(name)
		}
	}
	return nil
}

func (w *writer) noteDamaged(name string) {
	w.MissingFiles++
	if p, known := w.payloads[name]; known && len(w.Damaged) < mostNamed {
		w.Damaged = append(w.Damaged, p.message)
	}
}

// sendFile sends as much of a file as can be read, and fails only if sending does. It may send more of
// a growing file than the journal knows of, which the next fragment overwrites.
func (w *writer) sendFile(name string, buffer []byte) (sound bool, err error) {
	want, known := w.payloads[name]
	if !known {
		want.size = math.MaxInt64
	}
	file, readErr := w.journal.ReadFile(name, 0, want.size)
	if readErr != nil {
		return false, nil // the file is damaged, and the backup is not
	}
	defer file.Close()
	w.Files++
	sum := sha256.New()
	err = w.send(fileFrame, []byte(name))
	for err == nil && readErr == nil {
		var n int
		n, readErr = io.ReadFull(file, buffer)
		sum.Write(buffer[:n])
		err = w.send(dataFrame, buffer[:n])
	}
	if known {
		return hop.Digest(sum.Sum(nil)) == want.digest, err
	}
	return errors.Is(readErr, io.EOF) || errors.Is(readErr, io.ErrUnexpectedEOF), err
}
