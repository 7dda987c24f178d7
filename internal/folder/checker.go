package folder

import (
	"errors"
	"hash"
	"io"
)

var errMismatch = errors.New("the payload does not match its size and digest")

// A checker hashes what it writes, and takes no more than was announced.
type checker struct {
	out  io.Writer
	hash hash.Hash
	left int64
}

func (c *checker) Write(data []byte) (int, error) {
	if c.left -= int64(len(data)); c.left < 0 {
		return 0, errMismatch
	}
	c.hash.Write(data)
	return c.out.Write(data)
}
