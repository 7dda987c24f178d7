package engine

import (
	"bufio"
	"bytes"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"hash"
	"io"
	"io/fs"
	"sync"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/link"
	"github.com/relay/relay/internal/memory"
	"github.com/relay/relay/internal/store"
	"github.com/relay/relay/journal"
)

// fileBuffer is through how much memory a payload goes to its file, if there is room for more than memory.Small.
const fileBuffer = 256 << 10

// uploader returns the holder of the memory that a sender's payloads take on their way in. Senders other
// than parties have one between them, since there can be any number of those.
func (r *rules) uploader(sender string) string {
	if _, isParty := r.Parties[sender]; isParty {
		return sender
	}
	return reservedPrefix + "uploads"
}

// uploads tracks the payloads that are in callers' hands.
type uploads struct {
	// files holds the names of those that housekeeping must leave alone.
	files sync.Map
	bytes uploadBytes
}

// Spool implements link.Intake. All payloads whose senders are not yet known have one share of the disk.
func (e *Engine) Spool(ctx context.Context, r io.Reader, size int64) (link.Payload, func(), error) {
	return e.SpoolFrom(ctx, "", r, size)
}

// SpoolFrom is Spool within a sender's own share of the disk.
func (e *Engine) SpoolFrom(ctx context.Context, sender string, r io.Reader, size int64) (link.Payload, func(), error) {
	return e.spool(ctx, sender, r, size, memory.Small)
}

// SpoolPart is SpoolFrom for one of many payloads that a request holds, so even a small one counts.
func (e *Engine) SpoolPart(ctx context.Context, sender string, r io.Reader, size int64) (link.Payload, func(), error) {
	return e.spool(ctx, sender, r, size, 1)
}

// spool claims memory for a buffer of more than uncounted bytes. A payload without room goes to a file:
// making it wait would let slow senders block the others.
func (e *Engine) spool(ctx context.Context, sender string, r io.Reader, size, uncounted int64) (link.Payload, func(), error) {
	if size > e.rules().MaxPayload {
		return nil, nil, e.rules().errTooLarge()
	}
	r = &limitedReader{r, e.rules(), e.rules().MaxPayload}
	var data []byte
	var room *memory.Claim
	release := func() { room.Release() }
	// One byte more than is expected shows the end without growing the buffer.
	for capacity := max(size, 0) + 1; capacity <= link.MaxInline+1; capacity = grow(capacity) {
		if capacity > uncounted && room == nil {
			room = e.memory.Transfers.Empty(e.rules().uploader(sender))
		}
		if !room.Resize(capacity) {
			break
		}
		data = append(make([]byte, 0, capacity), data...)
		for len(data) < cap(data) {
			n, err := r.Read(data[len(data):cap(data)])
			if data = data[:len(data)+n]; err == io.EOF {
				return link.Bytes(data), release, nil
			} else if err != nil {
				release()
				return nil, nil, err
			}
		}
	}
	defer release()
	return e.spoolWithinShare(ctx, sender, io.MultiReader(bytes.NewReader(data), r))
}

func grow(capacity int64) int64 {
	if capacity > link.MaxInline {
		return capacity + 1
	}
	return min(max(capacity*4, 4<<10), link.MaxInline+1)
}

// limitedReader fails beyond the node's limit, and marks the source's errors as the sender's.
type limitedReader struct {
	source io.Reader
	rules  *rules
	left   int64
}

type sourceError struct{ error }

func (e sourceError) Unwrap() error { return e.error }

func (l *limitedReader) Read(p []byte) (int, error) {
	n, err := l.source.Read(p)
	if l.left -= int64(n); l.left < 0 {
		return 0, sourceError{l.rules.errTooLarge()}
	}
	if err != nil && err != io.EOF {
		err = sourceError{err}
	}
	return n, err
}

func (e *Engine) spoolToFile(ctx context.Context, r io.Reader, buffer int) (link.Payload, func(), error) {
	file := &filePayload{engine: e, name: rand.Text()}
	e.uploads.files.Store(file.name, nil)
	release := func() { e.releaseUpload(ctx, file.name) }
	err := e.update(ctx, func(c *change) error {
		c.LoosenNew(file.name)
		return nil
	})
	if sum := sha256.New(); err == nil {
		file.size, err = e.journal.WriteFile(file.name, 0, bufio.NewReaderSize(io.TeeReader(r, sum), buffer))
		file.digest, err = hop.Digest(sum.Sum(nil)), explainWrite(err)
	}
	if err != nil {
		release()
		return nil, nil, err
	}
	return file, release, nil
}

func explainWrite(err error) error {
	if source, ok := errors.AsType[sourceError](err); ok {
		return source
	}
	if errors.Is(err, journal.ErrNoSpace) {
		return errDiskFull()
	}
	return unavailable(err)
}

// attach makes a payload the record's own.
func attach(record *store.Record, payload link.Payload) (err error) {
	record.Envelope.Size = payload.Size()
	if file, ok := payload.(*filePayload); ok {
		record.File = file.name
	} else if record.Data, ok = payload.Bytes(); !ok {
		return errors.New("a payload that is not in memory must come from Spool or Fragments")
	}
	return nil
}

// outbound returns a record as links see it. The caller checks the digest of a payload in memory.
func (e *Engine) outbound(stored entry) link.Message {
	m := link.Message{Envelope: stored.Envelope, Number: stored.number, StoredAt: stored.StoredAt.Time(), Use: stored.Use, Attempt: stored.Attempts() + 1}
	if stored.File == "" {
		m.Payload = link.Bytes(stored.Data)
	} else {
		m.Payload = &filePayload{engine: e, name: stored.File, size: m.Size, digest: m.Digest}
	}
	return m
}

func errDamaged() *hop.Error {
	return hop.Errorf(hop.Damaged, "the stored payload no longer matches its digest")
}

type filePayload struct {
	engine *Engine
	name   string
	size   int64
	digest hop.Digest
}

func (f *filePayload) Size() int64           { return f.size }
func (f *filePayload) Digest() hop.Digest    { return f.digest }
func (f *filePayload) Bytes() ([]byte, bool) { return nil, false }

func (f *filePayload) Open(offset int64) (io.ReadCloser, error) {
	file, err := f.engine.journal.ReadFile(f.name, offset, max(f.size-offset, 0))
	if errors.Is(err, fs.ErrNotExist) {
		f.spoil()
		return nil, hop.Errorf(hop.Damaged, "the payload's file is missing")
	} else if err != nil {
		return nil, fmt.Errorf("opening a payload: %w", err)
	}
	checked := &checkedReader{ReadCloser: file, left: max(f.size-offset, 0), file: f}
	if offset == 0 {
		checked.sum = sha256.New()
	}
	return checked, nil
}

// CheckPayload reads a payload to its end, which fails if it is damaged. Holders take turns at that,
// since a short request can ask for it. ctx bounds the wait for the turn.
func (e *Engine) CheckPayload(ctx context.Context, holder string, payload link.Payload) error {
	turn, err := e.checks.Claim(ctx, holder, 1)
	if err != nil {
		return err
	}
	defer turn.Release()
	whole, err := payload.Open(0)
	if err != nil {
		return err
	}
	defer whole.Close()
	_, err = io.Copy(io.Discard, whole)
	return err
}

// OpenPayload opens a payload at an offset. One that is converted as it is read must be read up to there,
// so holders take turns at that too. ctx bounds the wait for the turn.
func (e *Engine) OpenPayload(ctx context.Context, holder string, payload link.Payload, offset int64) (io.ReadCloser, error) {
	_, inMemory := payload.Bytes()
	_, inFile := payload.(*filePayload)
	if offset > 0 && !inMemory && !inFile {
		turn, err := e.checks.Claim(ctx, holder, 1)
		if err != nil {
			return nil, err
		}
		defer turn.Release()
	}
	return payload.Open(offset)
}

// spoil notes that the file is damaged. A mailbox's reader sees only a download that breaks off, and
// would otherwise be offered it for ever.
func (f *filePayload) spoil() { f.engine.spoilt.Store(f.name, nil) }

func (e *Engine) isSpoilt(file string) (spoilt bool) {
	if file != "" {
		_, spoilt = e.spoilt.Load(file)
	}
	return spoilt
}

// checkedReader withholds the last bytes of a damaged payload, so that no receiver takes it for whole.
type checkedReader struct {
	io.ReadCloser
	left    int64
	sum     hash.Hash
	file    *filePayload
	damaged bool
}

func (c *checkedReader) Read(p []byte) (int, error) {
	n, err := c.ReadCloser.Read(p)
	if c.left -= int64(n); c.sum != nil {
		c.sum.Write(p[:n])
		c.damaged = c.damaged || c.left == 0 && hop.Digest(c.sum.Sum(nil)) != c.file.digest
	}
	if c.damaged || err == io.EOF && c.left > 0 {
		c.file.spoil()
		return 0, errDamaged()
	}
	return n, err
}
