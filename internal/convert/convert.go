// Package convert gives a recipient its payloads in the form that it asked for: gzip undone, and
// text as UTF-8. It never guesses at a byte: what cannot be converted exactly fails.
package convert

import (
	"bytes"
	"compress/gzip"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"maps"
	"mime"
	"path"
	"strings"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/envelope"
	"github.com/relay/relay/internal/link"
)

// Options say what a route wants.
type Options struct {
	// Gunzip undoes the content encoding gzip, or the content type application/gzip.
	Gunzip bool
	// UTF8 turns text into UTF-8 without a byte order mark.
	UTF8 bool
	// Charset is assumed for text that names none, other than JSON and XML. Nil means UTF-8.
	Charset *Charset
	// MaxSize caps the result, in bytes.
	MaxSize int64
	// LimitsGrowth also keeps the result of gzip in proportion to the stored payload, and with it the work.
	LimitsGrowth bool
}

const (
	// maxGrowth is beyond what documents shrink by. One layer of gzip can unpack to 1,032 times its size, and layers multiply that.
	maxGrowth = 100
	// smallResult may come of any payload, however small.
	smallResult = 16 << 20
)

// GrowthLimit is the most bytes that gzip may give for a stored payload of some size.
func GrowthLimit(size int64) int64 { return max(smallResult, maxGrowth*size) }

// New returns a converter that leaves a message as it was unless it succeeds. An error in reading
// the stored payload, or that of the context, is returned as it is; every other is hop.ConversionFailed, or
// hop.TooLarge beyond the message's MaxSize.
func New(options Options) link.Converter {
	return func(ctx context.Context, m *link.Message) error {
		c := &conversion{Options: options, ctx: ctx, source: m.Payload, contentType: m.ContentType, encodings: encodingsOf(m.ContentEncoding)}
		payload, err := c.run(m.MaxSize, m.Converted)
		if unread, ok := errors.AsType[sourceError](err); ok {
			return unread.error
		} else if hop.CodeOf(err) == hop.TooLarge {
			return err
		} else if err != nil {
			return hop.Errorf(hop.ConversionFailed, "%v", err)
		}
		if payload != nil {
			m.Payload, m.Size, m.Digest = payload, payload.Size(), payload.Digest()
			m.ContentType, m.ContentEncoding = c.contentType, strings.Join(c.encodings, ", ")
		}
		if c.unpacksFile {
			m.Properties = withoutGzipSuffix(m.Properties)
		}
		return nil
	}
}

// withoutGzipSuffix returns the properties with the name that gunzip would give the file.
func withoutGzipSuffix(properties map[string]string) map[string]string {
	name := properties[envelope.FileNameProperty]
	suffix := path.Ext(name)
	if !strings.EqualFold(suffix, ".gz") || name == suffix {
		return properties
	}
	renamed := maps.Clone(properties)
	renamed[envelope.FileNameProperty] = strings.TrimSuffix(name, suffix)
	return renamed
}

// A conversion is the steps for one message, and the description of what they give.
type conversion struct {
	Options
	// ctx is kept since a large result is converted again whenever it is read.
	ctx    context.Context
	source link.Payload
	steps  []step
	// layers counts the steps that undo gzip.
	layers int

	contentType string
	encodings   []string
	// unpacksFile says that the payload was itself a gzip file, and not only encoded as one.
	unpacksFile bool
}

type step func(io.Reader) (io.Reader, error)

// run returns nil if there is nothing to do. linkLimit is link.Message.MaxSize, and known its Converted.
func (c *conversion) run(linkLimit int64, known *link.Measure) (link.Payload, error) {
	if c.Gunzip {
		c.planGunzip()
		c.layers = len(c.steps)
	}
	if c.UTF8 {
		if err := c.planText(); err != nil {
			return nil, err
		}
	}
	if len(c.steps) == 0 {
		return nil, nil
	}
	if known != nil {
		return &streamed{c, known.Size, known.Digest}, nil
	}
	converted, err := c.open()
	if err != nil {
		return nil, err
	}
	defer converted.Close()
	var r io.Reader = converted
	if linkLimit > 0 {
		tooLarge := hop.Errorf(hop.TooLarge, "the converted payload is larger than the %d bytes that its link can carry", linkLimit)
		r = Capped(r, linkLimit, tooLarge)
	}
	var head bytes.Buffer
	if _, err := head.ReadFrom(io.LimitReader(r, link.MaxInline+1)); err != nil {
		return nil, err
	}
	if head.Len() <= link.MaxInline {
		return link.Bytes(head.Bytes()), nil
	}
	hash := sha256.New()
	size, err := io.Copy(hash, io.MultiReader(&head, r))
	return &streamed{c, size, hop.Digest(hash.Sum(nil))}, err
}

// open reads the source through the steps so far.
func (c *conversion) open() (io.ReadCloser, error) {
	source, err := c.source.Open(0)
	if err != nil {
		return nil, sourceError{err}
	}
	var r io.Reader = sourceReader{source}
	for _, step := range c.steps {
		// Any step can work for long without giving a byte, so each is stopped by its own input.
		if r, err = step(stoppableReader{c.ctx, r}); err != nil {
			source.Close()
			return nil, err
		}
		r = Capped(r, c.limit(), explained{fmt.Errorf("the converted payload is larger than the route's max_size of %d bytes", c.limit())})
	}
	return readCloser{r, source}, nil
}

// limit is the most bytes that a step may give.
func (c *conversion) limit() int64 {
	if !c.LimitsGrowth || c.layers == 0 {
		return c.MaxSize
	}
	// Each layer could give as much, and the work would add up.
	return min(c.MaxSize, GrowthLimit(c.source.Size())/int64(c.layers))
}

func encodingsOf(header string) []string {
	var encodings []string
	for name := range strings.SplitSeq(strings.ToLower(header), ",") {
		if name = strings.TrimSpace(name); name != "" && name != "identity" {
			encodings = append(encodings, name)
		}
	}
	return encodings
}

// planGunzip takes off the outermost layers, as long as they are gzip.
func (c *conversion) planGunzip() {
	for last := len(c.encodings) - 1; last >= 0; last-- {
		if c.encodings[last] != "gzip" && c.encodings[last] != "x-gzip" {
			return
		}
		c.steps, c.encodings = append(c.steps, gunzip), c.encodings[:last]
	}
	if mediaType, _, _ := mime.ParseMediaType(c.contentType); mediaType == "application/gzip" || mediaType == "application/x-gzip" {
		c.steps, c.contentType = append(c.steps, gunzip), "application/octet-stream"
		c.unpacksFile = true
	}
}

func gunzip(r io.Reader) (io.Reader, error) {
	const fault = "the payload is not whole gzip"
	inflated, err := gzip.NewReader(r)
	if err != nil {
		return nil, explain(fault, err)
	}
	return explainingReader{inflated, fault}, nil
}
