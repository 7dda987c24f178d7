package testkit

import (
	"bytes"
	"net"
)

// Pipe returns the two ends of a connection in memory. It carries bytes until cut is called,
// or until working reports false. All of its waits are on channels, as testing/synctest needs.
func Pipe(working func() bool) (near, far net.Conn, cut func()) {
	near, nearLine := net.Pipe()
	far, farLine := net.Pipe()
	go carry(nearLine, farLine, working)
	go carry(farLine, nearLine, working)
	return near, far, func() { _, _ = nearLine.Close(), farLine.Close() }
}

// carry is one direction of a connection. It buffers as TCP does, so that both ends can write at once.
func carry(from, to net.Conn, working func() bool) {
	chunks := make(chan []byte, 64)
	go func() {
		defer close(chunks)
		for buffer := make([]byte, 32<<10); ; {
			n, err := from.Read(buffer)
			if err != nil || !working() {
				return
			}
			chunks <- bytes.Clone(buffer[:n])
		}
	}()
	for chunk := range chunks {
		_, _ = to.Write(chunk) // the other direction tells the writer
	}
	_ = to.Close()
}
