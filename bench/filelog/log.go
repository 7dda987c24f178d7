// Package filelog is the least that a server can do and still sync before it
// acknowledges: one file, one writer, one sync for all who wait. It has no
// authentication, digest, duplicate check or index, so it is Relay's ceiling.
package filelog

import (
	"bufio"
	"encoding/binary"
	"errors"
	"io"
	"os"
)

// A Record is a message. In the file each field follows its length, in four bytes.
type Record struct {
	ID, Group string
	Payload   []byte
}

// A Log is an append-only file.
type Log struct {
	file    *os.File
	waiting chan entry
}

type entry struct {
	Record
	synced chan error
}

const maxWaiting = 1024

// Create makes a new log, which stays open until the process ends.
func Create(path string) (*Log, error) {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL|os.O_APPEND, 0o600)
	if err != nil {
		return nil, err
	}
	l := &Log{file: file, waiting: make(chan entry, maxWaiting)}
	go l.write()
	return l, nil
}

// Append returns nil once r is synced.
func (l *Log) Append(r Record) error {
	e := entry{Record: r, synced: make(chan error, 1)}
	l.waiting <- e
	return <-e.synced
}

func (l *Log) write() {
	var (
		batch  []entry
		buffer []byte
		err    error // the first failure is for good
	)
	for first := range l.waiting {
		batch, buffer = append(batch[:0], first), buffer[:0]
		for range len(l.waiting) {
			batch = append(batch, <-l.waiting)
		}
		for _, e := range batch {
			buffer = appendField(appendField(appendField(buffer, e.ID), e.Group), e.Payload)
		}
		if err == nil {
			_, err = l.file.Write(buffer)
		}
		if err == nil {
			err = syncData(l.file)
		}
		for _, e := range batch {
			e.synced <- err
		}
	}
}

func appendField[F string | []byte](buffer []byte, field F) []byte {
	return append(binary.BigEndian.AppendUint32(buffer, uint32(len(field))), field...)
}

// Read calls visit with each record of the log at path.
func Read(path string, visit func(Record)) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	in := bufio.NewReader(file)
	for {
		if _, err := in.Peek(1); errors.Is(err, io.EOF) {
			return nil
		}
		var fields [3][]byte
		for i := range fields {
			var size uint32
			if err := binary.Read(in, binary.BigEndian, &size); err != nil {
				return err
			}
			fields[i] = make([]byte, size)
			if _, err := io.ReadFull(in, fields[i]); err != nil {
				return err
			}
		}
		visit(Record{ID: string(fields[0]), Group: string(fields[1]), Payload: fields[2]})
	}
}
