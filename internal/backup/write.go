package backup

import (
	"crypto/sha256"
	"encoding/json"
	"io"
	"iter"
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
		err = j.View(w.sendState)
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

func (w *writer) sendState(r *journal.Reader) error {
	w.count(store.Read(r))
	nextFile, stop := iter.Pull(store.Read(r).FilesInUse())
	defer stop()
	files := nextRound(nextFile)
	if err := w.sendKeys(r, files); err != nil {
		return err
	}
	for {
		if err := w.sendFiles(store.Read(r), files); err != nil {
			return err
		}
		files = nextRound(nextFile)
		if len(files.names) == 0 {
			return nil
		}
		if err := w.findPayloads(r, files); err != nil {
			return err
		}
	}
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

func (w *writer) sendKeys(r *journal.Reader, first round) error {
	var body []byte
	err := r.Dump(func(key, value []byte) (err error) {
		w.Keys++
		first.note(store.Read(r), key, value)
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
