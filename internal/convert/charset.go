package convert

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strings"
	"unicode/utf16"
	"unicode/utf8"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/ianaindex"
	"golang.org/x/text/transform"
)

// A Charset is a character encoding that can be decoded strictly.
type Charset struct {
	name    string
	decoder func() transform.Transformer
}

var (
	utf8Charset = &Charset{"UTF-8", func() transform.Transformer { return encoding.UTF8Validator }}
	utf16LE     = &Charset{"UTF-16LE", func() transform.Transformer { return utf16Decoder{order: binary.LittleEndian} }}
	utf16BE     = &Charset{"UTF-16BE", func() transform.Transformer { return utf16Decoder{order: binary.BigEndian} }}
	// utf16Unmarked stands for one of the two, once the text has been seen.
	utf16Unmarked = &Charset{name: "UTF-16"}

	codePage = regexp.MustCompile(`^(?:cp|ibm|ccsid|windows|win)0*(\d+)$`)
	iso8859  = regexp.MustCompile(`^iso8859(\d+)$`)
)

// LookUp takes IANA's names and their usual spellings, such as latin1, cp1252 and IBM-1047.
func LookUp(name string) (*Charset, error) {
	plain := strings.NewReplacer("-", "", "_", "", " ", "").Replace(strings.ToLower(name))
	spellings := []string{name, plain}
	if match := codePage.FindStringSubmatch(plain); match != nil {
		spellings = append(spellings, "windows-"+match[1], fmt.Sprintf("IBM%03s", match[1]), fmt.Sprintf("IBM%05s", match[1]))
	} else if match := iso8859.FindStringSubmatch(plain); match != nil {
		spellings = append(spellings, "ISO-8859-"+match[1])
	} else if plain == "ascii" {
		spellings = append(spellings, "US-ASCII")
	}
	// The library's own decoders for these would hide faults, so IANA's aliases lead here too.
	switch strings.TrimPrefix(plain, "cs") {
	case "utf8":
		return utf8Charset, nil
	case "utf16":
		return utf16Unmarked, nil
	case "utf16le":
		return utf16LE, nil
	case "utf16be":
		return utf16BE, nil
	}
	for _, spelling := range spellings {
		if found, err := ianaindex.IANA.Encoding(spelling); err == nil && found != nil {
			return &Charset{name, func() transform.Transformer { return noReplacement{found.NewDecoder()} }}, nil
		}
	}
	return nil, fmt.Errorf("the charset %.64q is not supported", name)
}

// Decode returns r as UTF-8. The charset must not leave its byte order open.
func (c *Charset) Decode(r io.Reader) (io.Reader, error) {
	if c == utf16Unmarked {
		return nil, errors.New("the byte order of UTF-16 is not given")
	}
	return transform.NewReader(r, c.decoder()), nil
}

// noReplacement fails where a decoder has written U+FFFD in place of what it could not read.
type noReplacement struct{ transform.Transformer }

func (n noReplacement) Transform(dst, src []byte, atEOF bool) (nDst, nSrc int, err error) {
	nDst, nSrc, err = n.Transformer.Transform(dst, src, atEOF)
	if bytes.Contains(dst[:nDst], []byte(string(utf8.RuneError))) {
		return 0, 0, errors.New("it has a byte that the charset does not define")
	}
	return nDst, nSrc, err
}

// utf16Decoder exists because UTF-16 can hold a true U+FFFD, so the library's output does not show a fault.
type utf16Decoder struct {
	transform.NopResetter
	order binary.ByteOrder
}

func (u utf16Decoder) Transform(dst, src []byte, atEOF bool) (nDst, nSrc int, err error) {
	for len(src)-nSrc >= 2 {
		r, width := rune(u.order.Uint16(src[nSrc:])), 2
		if utf16.IsSurrogate(r) {
			if len(src)-nSrc < 4 {
				break
			}
			if r, width = utf16.DecodeRune(r, rune(u.order.Uint16(src[nSrc+2:]))), 4; r == utf8.RuneError {
				return nDst, nSrc, errors.New("it has half of a surrogate pair")
			}
		}
		if len(dst)-nDst < utf8.RuneLen(r) {
			return nDst, nSrc, transform.ErrShortDst
		}
		nDst, nSrc = nDst+utf8.EncodeRune(dst[nDst:], r), nSrc+width
	}
	switch {
	case nSrc == len(src):
		return nDst, nSrc, nil
	case atEOF:
		return nDst, nSrc, errors.New("it ends within a character")
	}
	return nDst, nSrc, transform.ErrShortSrc
}
