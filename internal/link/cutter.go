package link

import "io"

// A Cutter reads one message's payload a fragment at a time. It may be used again after Close.
type Cutter struct {
	from, id string
	payload  Payload
	reader   io.ReadCloser
	offset   int64
	// fromStart says that the reader checks the digest, and checked that this has been done.
	fromStart, checked bool
}

// NewCutter opens nothing yet.
func NewCutter(m *Message) *Cutter { return &Cutter{from: m.From, id: m.ID, payload: m.Payload} }

// Cuts reports whether the payload is m's own, so that its damage is never blamed on another with the same digest.
func (c *Cutter) Cuts(m *Message) bool { return c.from == m.From && c.id == m.ID }

// Cut returns the payload's bytes from offset on, but no more than most.
func (c *Cutter) Cut(offset, most int64) ([]byte, error) {
	if c.reader == nil || c.offset != offset {
		c.Close()
		reader, err := c.payload.Open(offset)
		if err != nil {
			return nil, err
		}
		c.reader, c.offset, c.fromStart = reader, offset, offset == 0
	}
	data := make([]byte, min(c.payload.Size()-offset, most))
	if _, err := io.ReadFull(c.reader, data); err != nil {
		c.Close()
		return nil, err
	}
	c.offset += int64(len(data))
	if c.offset == c.payload.Size() {
		c.checked = c.checked || c.fromStart
		c.Close()
	}
	return data, nil
}

// Check finds damage in a payload that was not cut in one go, so that the dead letter is kept where the damage is.
func (c *Cutter) Check() error {
	if c.checked {
		return nil
	}
	reader, err := c.payload.Open(0)
	if err != nil {
		return err
	}
	defer reader.Close()
	_, err = io.Copy(io.Discard, reader)
	c.checked = err == nil
	return err
}

// Close lets go of the payload's file.
func (c *Cutter) Close() {
	if c.reader != nil {
		_ = c.reader.Close() // it was only read
		c.reader = nil
	}
}
