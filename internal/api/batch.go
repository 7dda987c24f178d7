package api

import (
	"bytes"
	"compress/gzip"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/engine"
	"github.com/relay/relay/internal/envelope"
	"github.com/relay/relay/internal/link"
)

const (
	maxBatchBytes    = 16 << 20
	maxBatchMessages = 10_000
)

// A batch is what the headers of a request say about all of its messages.
type batch struct {
	from, key               string
	traceParent, traceState string
	gzipped                 bool
	digests                 envelope.Digests
	// wait.until is empty if each message's agreement decides.
	wait wait
}

func (p *partner) sendBatch(x *exchange, party string) error {
	b, err := readBatchHeaders(x.request, party)
	if err != nil {
		return err
	}
	receipts, err := p.acceptBatch(x, &b)
	if err != nil {
		return err
	}
	size := b.receiptsMemory(len(receipts))
	for i := range receipts {
		size += int64(len(receipts[i].ID) + len(receipts[i].To))
	}
	x.held.Resize(size)
	ctx, cancel := p.beginWait(x, party, b.wait)
	defer cancel()
	for i, receipt := range receipts {
		until := b.wait.until
		if until == "" {
			until = p.engine.Terms(party, receipt.To).Wait
		}
		if until == engine.WaitForwarded || until == engine.WaitDelivered {
			receipts[i] = p.await(ctx, x, receipt, until).Receipt
		}
	}
	x.writeReceipts(receipts)
	return nil
}

// writeReceipts answers a batch a part at a time, since JSON can make an id six times as long.
func (x *exchange) writeReceipts(receipts []hop.Receipt) {
	const perPart = 256
	x.beginJSON(http.StatusAccepted, plainJSON)
	before := `{"receipts":[`
	for part := range slices.Chunk(receipts, perPart) {
		list, err := json.Marshal(part)
		abortOn(err)
		_, err = fmt.Fprintf(x, "%s%s", before, list[1:len(list)-1])
		abortOn(err)
		before = ","
	}
	_, err := io.WriteString(x, "]}\n")
	abortOn(err)
}

func readBatchHeaders(r *http.Request, party string) (b batch, err error) {
	if r.ContentLength > maxBatchBytes {
		return b, tooLarge("a batch", maxBatchBytes)
	}
	// Passing over a group that was meant for every message would cost them their order.
	for name := range r.Header {
		ofMessage := strings.HasPrefix(name, envelope.Prefix) || strings.HasPrefix(name, envelope.EventPrefix)
		if ofMessage && name != envelope.From && name != envelope.Wait && name != envelope.WaitTimeout {
			return b, invalid("a batch takes no header %.64s; give each message its own fields", name)
		}
	}
	if r.URL.RawQuery != "" {
		return b, invalid("a batch takes no query; give each message its own fields")
	}
	switch encoding := strings.Join(r.Header["Content-Encoding"], ", "); strings.ToLower(encoding) {
	case "", "identity":
	case "gzip", "x-gzip":
		b.gzipped = true
	default:
		return b, invalid("a batch may be encoded as gzip, but not as %.64q", encoding)
	}
	if b.wait, err = readWait(r.Header, engine.WaitStored); err != nil {
		return b, err
	}
	if b.wait.until == engine.WaitReply {
		return b, invalid("a batch cannot wait for a reply; send that message by itself")
	}
	if r.Header.Get(envelope.Wait) == "" {
		b.wait.until = ""
	}
	if b.digests, err = envelope.ReadDigests(r.Header); err != nil {
		return b, err
	}
	b.from = party
	b.traceParent, b.traceState = envelope.Trace(r.Header)
	b.key, err = envelope.Key(r.Header)
	return b, err
}

// What a message of a batch takes in memory, in bytes, besides its text.
const (
	shortestLine    = len(`{"to":"a"}`)
	receiptMemory   = 190
	lineMemory      = 1536
	attributeMemory = 100
)

// receiptsMemory is about what the answer to so many messages takes.
func (b *batch) receiptsMemory(messages int) int64 {
	return int64(min(messages, maxBatchMessages) * (receiptMemory + len(b.from) + len(b.key)))
}

// workFor is about what it takes to parse a batch and store it: its payloads twice, and the rest.
func workFor(text []byte, messages, attributes int) int64 {
	return int64(2*len(text) + min(messages, maxBatchMessages)*lineMemory + attributes*attributeMemory)
}

// acceptBatch holds the batch in memory, within the node's budget, until it is stored or refused.
func (p *partner) acceptBatch(x *exchange, b *batch) ([]hop.Receipt, error) {
	ctx := x.request.Context()
	if err := b.hold(x); err != nil {
		return nil, err
	}
	text, err := b.readText(x)
	if err != nil {
		return nil, err
	}
	// Until it is parsed, any brace may begin a message, and any colon be a property's.
	messages := bytes.Count(text, []byte("{"))
	if err := x.holdAtLeast(b.receiptsMemory(min(messages, len(text)/shortestLine))); err != nil {
		return nil, err
	}
	if err := x.work(workFor(text, messages, bytes.Count(text, []byte(":")))); err != nil {
		return nil, err
	}
	defer x.working.Release()
	lines, err := parseBatch(text)
	if err != nil {
		return nil, err
	}
	attributes := 0
	for i := range lines {
		attributes += len(lines[i].Properties) + len(lines[i].CloudEvent)
	}
	x.working.Resize(workFor(text, len(lines), attributes))
	refuse := func(i int, err error) error {
		return &placedError{place{1 + lineBreaks(text[:lines[i].offset]), i + 1}, err}
	}
	request := link.Request{Way: link.FromParty, Messages: make([]link.Submission, len(lines))}
	for i := range lines {
		release, err := p.submit(ctx, &request.Messages[i], &lines[i], b, i+1)
		if release != nil {
			defer release()
		}
		if err != nil {
			return nil, refuse(i, err)
		}
	}
	receipts, err := p.engine.Accept(ctx, request)
	if refused, ok := errors.AsType[*link.MessageError](err); ok {
		return nil, refuse(refused.Index, refused.Err)
	}
	return receipts, err
}

// hold claims room for the batch's text, or for its receipts if those may take more.
func (b *batch) hold(x *exchange) error {
	size := x.request.ContentLength
	if size < 0 || b.gzipped {
		return x.holdUnknown(maxBatchBytes)
	}
	return x.hold(max(size, b.receiptsMemory(int(size)/shortestLine)))
}

func (b *batch) readText(x *exchange) ([]byte, error) {
	text, err := x.readAll("a batch", maxBatchBytes)
	if err != nil {
		return nil, err
	}
	if len(b.digests) > 0 || len(x.request.Trailer) > 0 {
		if err := x.verify(b.digests, link.Bytes(text)); err != nil {
			return nil, err
		}
	}
	if b.gzipped {
		unzipped, err := gzip.NewReader(bytes.NewReader(text))
		if err == nil {
			text, err = x.readHeld(unzipped, "a batch, once unzipped,", maxBatchBytes)
		}
		if code := hop.CodeOf(err); code == hop.TooLarge || code == hop.QuotaExceeded {
			return nil, err
		} else if err != nil {
			return nil, invalid("the body is not the gzip that Content-Encoding says: %v", err)
		}
	}
	return asUTF8(text)
}

// submit makes s from the line at a position in its batch. release, unless nil, frees a large payload.
func (p *partner) submit(ctx context.Context, s *link.Submission, l *line, b *batch, position int) (release func(), err error) {
	if err := checkClaim("from", l.From, b.from); err != nil {
		return nil, err
	}
	body, err := l.into(s)
	if err != nil {
		return nil, err
	}
	s.From = b.from
	s.TraceParent, s.TraceState = b.traceParent, b.traceState
	if len(body) <= link.MaxInline {
		s.Payload = link.Bytes(body)
	} else if s.Payload, release, err = p.engine.SpoolFrom(ctx, b.from, bytes.NewReader(body), int64(len(body))); err != nil {
		return nil, err
	}
	terms := p.engine.Terms(s.From, s.To)
	// A batch waits for no reply, so one that the agreement asks for goes by its route.
	s.ReplyWanted = b.wait.until == "" && terms.Wait == engine.WaitReply
	err = Complete(s, terms.Extract)
	// The key comes last: any other id lets a message be recognised in another batch too.
	if s.ID == "" && s.Sequence == 0 && b.key != "" {
		s.ID = b.key + ":" + strconv.Itoa(position)
	}
	return release, err
}
