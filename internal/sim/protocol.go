package sim

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"io"
	"net/http"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// A protocol tells a wire where requests and replies end, and which boundaries they are.
type protocol interface {
	request(*frames) (frame, error)
	reply(*frames, frame) (frame, error)
	// late returns a request as it arrives out of its time.
	late(request []byte) []byte
}

// A frame is a whole request or reply. A request also says what boundary its reply will be.
type frame struct {
	bytes       []byte
	at, replyAt boundary
}

// frames reads one direction of a connection, and keeps what it has read.
type frames struct {
	*bufio.Reader
	read bytes.Buffer
}

func newFrames(conn io.Reader) *frames {
	f := &frames{}
	f.Reader = bufio.NewReaderSize(io.TeeReader(conn, &f.read), 1<<10)
	return f
}

// take returns what has been parsed since the last take.
func (f *frames) take() []byte { return bytes.Clone(f.read.Next(f.read.Len() - f.Buffered())) }

type httpProtocol struct{}

// lateHeader lets a webhook's receiver tell the network's doing from the node's.
const lateHeader = "Simulated-Late"

func (httpProtocol) request(from *frames) (f frame, err error) {
	request, err := http.ReadRequest(from.Reader)
	if err != nil {
		return f, err
	}
	switch path := request.URL.Path; {
	case strings.HasPrefix(path, "/hop/"), path == "/cluster/v1/export", path == "/cluster/v1/payload":
		f.at, f.replyAt = beforeHop, afterHop
	case strings.HasPrefix(path, "/v1/to/"):
		f.at, f.replyAt = beforeIntake, beforeReceipt
	case strings.HasSuffix(path, "/pull"):
		f.replyAt = afterLease
	case strings.HasSuffix(path, "/ack"):
		f.at, f.replyAt = beforeAck, afterAck
	case path == "/" || path == "/as4":
		f.at, f.replyAt = beforeCall, afterCall
	}
	_, err = io.Copy(io.Discard, request.Body)
	f.bytes = from.take()
	return f, err
}

func (httpProtocol) reply(from *frames, request frame) (f frame, err error) {
	response, err := http.ReadResponse(from.Reader, nil)
	if err != nil {
		return f, err
	}
	_, err = io.Copy(io.Discard, response.Body)
	if f.bytes = from.take(); response.StatusCode/100 == 2 && !bytes.Contains(f.bytes, []byte(`"lease":""`)) {
		f.at = request.replyAt
	}
	return f, err
}

func (httpProtocol) late(request []byte) []byte {
	return bytes.Replace(request, []byte("\r\n"), []byte("\r\n"+lateHeader+": true\r\n"), 1)
}

type kafkaProtocol struct{}

func sized(from *frames) ([]byte, error) {
	size, err := from.Peek(4)
	if err == nil {
		_, err = from.Discard(4 + int(binary.BigEndian.Uint32(size)))
	}
	return from.take(), err
}

func (kafkaProtocol) request(from *frames) (f frame, err error) {
	if f.bytes, err = sized(from); err != nil {
		return f, err
	}
	switch kmsg.Key(binary.BigEndian.Uint16(f.bytes[4:])) {
	case kmsg.Produce:
		f.at, f.replyAt = beforeProduce, afterProduce
	case kmsg.EndTxn:
		f.at, f.replyAt = beforeCommit, afterCommit
	case kmsg.InitProducerID:
		f.replyAt = afterFencing
	case kmsg.Fetch:
		f.replyAt = afterFetch
	}
	return f, nil
}

func (kafkaProtocol) reply(from *frames, request frame) (f frame, err error) {
	f.bytes, err = sized(from)
	if request.replyAt != afterFetch || bytes.Contains(f.bytes, []byte(idHeader)) || bytes.Contains(f.bytes, []byte("relay-hop")) {
		f.at = request.replyAt
	}
	return f, err
}

func (kafkaProtocol) late(request []byte) []byte { return request }
