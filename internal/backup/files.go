package backup

import (
	"crypto/sha256"
	"errors"
	"io"
	"math"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/store"
	"github.com/relay/relay/journal"
)

const (
	// mostNamed bounds the list of damaged messages, since a failing disk may take them all.
	mostNamed = 100
	// filesPerRound bounds how many files are known at a time. Each further round walks through the keys
	// again, which is little work beside copying so many files.
	filesPerRound = 16 << 10
)

// A payload is what a message's record says of its file.
type payload struct {
	message store.Ref
	size    int64
	digest  hop.Digest
}

// A round is the files that are sent next.
type round struct {
	names []string
	// payloads has each of those names, with nil until a record is found for it.
	payloads map[string]*payload
}

// nextRound has no names once all files are taken.
func nextRound(nextFile func() (name string, ok bool)) round {
	files := round{payloads: map[string]*payload{}}
	for len(files.names) < filesPerRound {
		name, ok := nextFile()
		if !ok {
			break
		}
		files.names = append(files.names, name)
		files.payloads[name] = nil
	}
	return files
}

// note is shown every key of the journal.
func (files round) note(r store.Reader, key, value []byte) {
	record := r.RecordWithFile(key, value)
	// What was rejected for its digest has always failed to match it.
	if record == nil || record.Alias != nil {
		return
	}
	if _, wanted := files.payloads[record.File]; wanted {
		files.payloads[record.File] = &payload{record.Ref(), record.Envelope.Size, record.Envelope.Digest}
	}
}

// findPayloads is for the rounds after the first, which is shown the keys as they are sent.
func (w *writer) findPayloads(r *journal.Reader, files round) error {
	unasked := 0
	return r.Dump(func(key, value []byte) error {
		files.note(store.Read(r), key, value)
		unasked += len(key) + len(value)
		if unasked < fullFrame {
			return nil
		}
		unasked = 0
		return w.goOn()
	})
}

func (w *writer) sendFiles(r store.Reader, files round) error {
	unwritten := map[string]bool{}
	for _, fragments := range r.AllFragments() {
		if _, inRound := files.payloads[fragments.File]; inRound {
			unwritten[fragments.File] = fragments.Size == 0
		}
	}
	buffer := make([]byte, fullFrame)
	for _, name := range files.names {
		if unwritten[name] {
			continue
		}
		sound, err := w.sendFile(name, files.payloads[name], buffer)
		if err != nil {
			return err
		}
		// One damaged message must not leave all others without a backup.
		if !sound {
			w.noteDamaged(files.payloads[name])
		}
	}
	return nil
}

func (w *writer) noteDamaged(p *payload) {
	w.MissingFiles++
	if p != nil && len(w.Damaged) < mostNamed {
		w.Damaged = append(w.Damaged, p.message)
	}
}

// sendFile sends as much of a file as can be read, and fails only if sending does. It may send more of
// a growing file than the journal knows of, which the next fragment overwrites.
func (w *writer) sendFile(name string, want *payload, buffer []byte) (sound bool, err error) {
	size := int64(math.MaxInt64)
	if want != nil {
		size = want.size
	}
	file, readErr := w.journal.ReadFile(name, 0, size)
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
	if want != nil {
		return hop.Digest(sum.Sum(nil)) == want.digest, err
	}
	return errors.Is(readErr, io.EOF) || errors.Is(readErr, io.ErrUnexpectedEOF), err
}
