package relay

import (
	"cmp"

	"github.com/relay/relay/internal/convert"
	"github.com/relay/relay/internal/link"
	"github.com/relay/relay/relay/internal/settings"
)

// Convert changes payloads for a recipient that cannot take them as they came. The journal keeps
// the original. What cannot be converted exactly becomes a dead letter.
type Convert struct {
	_ growing

	// Gunzip undoes the content encoding gzip, or the content type application/gzip.
	Gunzip bool `yaml:"gunzip"`
	// UTF8 turns text into UTF-8, from the charset that its byte order mark, content type or XML declaration names.
	UTF8 bool `yaml:"utf8"`
	// Charset is assumed for text that names none, other than JSON and XML. The default is UTF-8.
	Charset string `yaml:"charset"`
	// MaxSize caps the result. The default is Config.MaxPayload, and less for a small payload of gzip.
	MaxSize Size `yaml:"max_size"`
}

// plan returns nil if there is nothing to convert.
func (c *Convert) plan(at settings.Field, maxPayload Size) link.Converter {
	if c == nil {
		return nil
	}
	options := convert.Options{Gunzip: c.Gunzip, UTF8: c.UTF8, MaxSize: int64(cmp.Or(notNegative(at.Key("max_size"), c.MaxSize), maxPayload))}
	options.LimitsGrowth = c.MaxSize == 0
	if c.Charset != "" {
		var err error
		if options.Charset, err = convert.LookUp(c.Charset); err != nil {
			at.Key("charset").Bad(c.Charset, "is not a supported charset, such as ISO-8859-1, windows-1252, UTF-16LE or IBM037")
		} else if !c.UTF8 {
			at.Key("charset").Fail("has no effect without utf8: true")
		}
	}
	if !c.Gunzip && !c.UTF8 {
		return nil
	}
	return convert.New(options)
}
