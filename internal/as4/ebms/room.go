package ebms

import (
	"bytes"
	"io"
	"net/textproto"

	"github.com/relay/relay/internal/as4/xmltree"
)

// About what a message takes in memory as it is read, in bytes.
const (
	perXMLByte = 3
	perNode    = 200
	// perHeaderByte is for the headers of the part that is being read, which may be many short ones.
	perHeaderByte = 10
	perAttachment = 512
)

// hold asks for room for all that has been read.
func (m *mimeReader) hold() error {
	size := m.kept + perNode*m.nodes + perHeaderByte*m.headers
	if m.storage.Hold != nil && !m.storage.Hold(size) {
		return Errorf(Other, "too many messages are under way")
	}
	return nil
}

// keepXML counts XML that becomes part of the tree. Each node of that begins with < or has a =.
func (m *mimeReader) keepXML(text []byte) error {
	nodes := bytes.Count(text, []byte("<")) + bytes.Count(text, []byte("="))
	m.kept += perXMLByte * int64(len(text))
	// The envelope and its decrypted Body each have a limit of their own.
	m.nodes = min(m.nodes+int64(nodes), 2*xmltree.MaxNodes)
	return m.hold()
}

// keepHeaders counts what an attachment keeps of its headers.
func (m *mimeReader) keepHeaders(header textproto.MIMEHeader) error {
	m.kept += perAttachment
	for _, name := range [...]string{"Content-ID", "Content-Type", "Content-Disposition"} {
		m.kept += int64(len(header.Get(name)))
	}
	return m.hold()
}

// An xmlReader counts the envelope as it is read.
type xmlReader struct {
	io.Reader
	mime *mimeReader
}

func (x xmlReader) Read(p []byte) (int, error) {
	n, err := x.Reader.Read(p)
	if refusal := x.mime.keepXML(p[:n]); refusal != nil {
		return 0, refusal
	}
	return n, err
}

// A framingReader bounds and counts what is read in search of a part's content.
type framingReader struct {
	io.Reader
	mime *mimeReader
}

func (f framingReader) Read(p []byte) (int, error) {
	n, err := f.Reader.Read(p)
	if !f.mime.inHeaders {
		return n, err
	}
	f.mime.headers += int64(n)
	if f.mime.headers > MaxPartHeaders {
		return 0, Errorf(MimeInconsistency, "a part's headers are longer than %d bytes", MaxPartHeaders)
	}
	if refusal := f.mime.hold(); refusal != nil {
		return 0, refusal
	}
	return n, err
}
