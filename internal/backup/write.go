package backup

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"io"
	"io/fs"
	"math"
	"strings"
	"time"

	"github.com/relay/relay/internal/store"
	"github.com/relay/relay/journal"
)

// Write sends the journal, as it was after one sync, and the payload files that it then referred to.
// The caller keeps those from being removed, and has read the clock for now before this call.
// goOn is asked before each frame, and an error of it ends the backup.
func Write(out io.Writer, j *journal.Journal, now time.Time, goOn func() error) error {
	w := &writer{frames: frameWriter{out, sha256.New()}, journal: j, goOn: goOn, Contents: Contents{Queued: map[string]uint64{}}}
	err := w.frames.write([]byte(opening))
	if err == nil {
		err = w.sendJSON(originFrame, Origin{j.Node(), j.StoreID(), now.UTC()})
	}
	if err == nil {
		err = j.View(func(r *journal.Reader) error {
			w.count(store.Read(r))
			if err := w.sendKeys(r); err != nil {
				return err
			}
			return w.sendFiles(store.Read(r))
		})
	}
	if err != nil {
		_ = w.frames.frame(faultFrame, []byte(err.Error())) // without it the backup is refused all the same
		return err
	}
	return w.sendJSON(endFrame, w.Contents)
}

type writer struct {
	Contents
	frames  frameWriter
	journal *journal.Journal
	goOn    func() error
}

func (w *writer) send(k kind, body []byte) error {
	if err := w.goOn(); err != nil {
		return err
	}
	return w.frames.frame(k, body)
}

func (w *writer) sendJSON(k kind, value any) error {
	body, err := json.Marshal(value)
	if err != nil {
		return err
	}
	return w.send(k, body)
}

func (w *writer) count(r store.Reader) {
	w.DeadLetters = r.Count(store.DeadLetters)
	for queue := range r.Queues() {
		name := string(queue)
		if strings.HasPrefix(name, "mailbox/") {
			name = "mailboxes"
		}
		if backlog := r.Backlog(queue); backlog > 0 {
			w.Queued[name] += backlog
		}
	}
}

func (w *writer) sendKeys(r *journal.Reader) error {
	var body []byte
	err := r.Dump(func(key, value []byte) (err error) {
		w.Keys++
		if body = appendField(appendField(body, key), value); len(body) >= fullFrame {
			err, body = w.send(keysFrame, body), body[:0]
		}
		return err
	})
	if err != nil {
		return err
	}
	return w.send(keysFrame, body)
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
		// One damaged message must not leave all others without a backup.
		if err := w.sendFile(name, buffer); errors.Is(err, fs.ErrNotExist) {
			w.MissingFiles++
		} else if err != nil {
			return err
		}
	}
	return nil
}

// sendFile may send more of a growing file than the journal knows of, which the next fragment overwrites.
func (w *writer) sendFile(name string, buffer []byte) error {
	file, err := w.journal.ReadFile(name, 0, math.MaxInt64)
	if err != nil {
		return err
	}
	defer file.Close()
	w.Files++
	for err = w.send(fileFrame, []byte(name)); err == nil; {
		n, readErr := io.ReadFull(file, buffer)
		if errors.Is(readErr, io.EOF) || errors.Is(readErr, io.ErrUnexpectedEOF) {
			return w.send(dataFrame, buffer[:n])
		} else if readErr != nil {
			return readErr
		}
		err = w.send(dataFrame, buffer)
	}
	return err
}
