package convert

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"mime"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/text/encoding/charmap"
	"golang.org/x/text/transform"
)

// headSize is how far into a text its byte order mark and XML declaration are looked for.
const headSize = 1024

var (
	xmlDeclaration = regexp.MustCompile(`^\s*<\?xml\s[^>]*?encoding\s*=\s*["']([^"'>]*)["']`)

	// A payload from a plain curl has the form type, and one from Kafka may have none.
	textType = regexp.MustCompile(`^$|^text/|^application/(edifact|edi-x12|edi-consent|csv|yaml|x-www-form-urlencoded)$`)
	// These are UTF-8 unless they say otherwise, whatever the route assumes.
	jsonType = regexp.MustCompile(`[/+-](json|ndjson|jsonl)$`)
	xmlType  = regexp.MustCompile(`[/+]xml$`)
	// Some servers add a charset to every type. For these it means nothing.
	binaryType = regexp.MustCompile(`^(image|audio|video|font|multipart)/|[/+.-](pdf|zip|gzip|zstd|cbor|avro|protobuf|msword|ms-excel)$|officedocument|opendocument|pkcs7`)
)

// planText adds the step to UTF-8, unless the payload is not text.
func (c *conversion) planText() error {
	mediaType, parameters := "", map[string]string{}
	if c.contentType != "" {
		var err error
		if mediaType, parameters, err = mime.ParseMediaType(c.contentType); err != nil {
			return fmt.Errorf("the content type cannot be read: %w", err)
		}
	}
	label := parameters["charset"]
	isJSON, isXML := jsonType.MatchString(mediaType), xmlType.MatchString(mediaType)
	if !isJSON && !isXML && !textType.MatchString(mediaType) && (label == "" || binaryType.MatchString(mediaType)) {
		return nil
	}
	if len(c.encodings) > 0 {
		return fmt.Errorf("text cannot be read through the content encoding %q", strings.Join(c.encodings, ", "))
	}

	assumed := c.Charset
	if assumed == nil || isJSON || isXML {
		assumed = utf8Charset
	}
	head, err := c.head()
	if err != nil {
		return err
	}
	charset, err := charsetOf(head, label, assumed)
	if err != nil {
		return err
	}
	c.steps = append(c.steps, charset.toUTF8)
	if mediaType != "" && (label != "" || !isJSON) {
		parameters["charset"] = "utf-8"
		c.contentType = mime.FormatMediaType(mediaType, parameters)
	}
	return nil
}

func (c *conversion) head() ([]byte, error) {
	r, err := c.open()
	if err != nil {
		return nil, err
	}
	defer r.Close()
	return io.ReadAll(io.LimitReader(r, headSize))
}

// charsetOf follows RFC 7303: a byte order mark comes first, then the content type, then an XML declaration.
func charsetOf(head []byte, label string, assumed *Charset) (charset *Charset, err error) {
	switch {
	case bytes.HasPrefix(head, []byte("\xFF\xFE\x00\x00")), bytes.HasPrefix(head, []byte("\x00\x00\xFE\xFF")):
		return nil, errors.New("the text is UTF-32, which is not supported")
	case bytes.HasPrefix(head, []byte(byteOrderMark)):
		return utf8Charset, nil
	case bytes.HasPrefix(head, []byte("\xFF\xFE")):
		return utf16LE, nil
	case bytes.HasPrefix(head, []byte("\xFE\xFF")):
		return utf16BE, nil
	}
	if label == "" {
		label = declaredCharset(head)
	}
	if charset = assumed; label != "" {
		charset, err = LookUp(label)
	}
	if charset == utf16Unmarked {
		return byteOrderOf(head)
	}
	return charset, err
}

func declaredCharset(head []byte) string {
	switch {
	case bytes.HasPrefix(head, []byte("<\x00?\x00")), bytes.HasPrefix(head, []byte("\x00<\x00?")):
		return "UTF-16"
	case bytes.HasPrefix(head, []byte("\x4C\x6F\xA7\x94")): // <?xm, alike in every EBCDIC code page
		head, _ = charmap.CodePage037.NewDecoder().Bytes(head)
	}
	match := xmlDeclaration.FindSubmatch(head)
	// .NET declares UTF-16 in text that it then saves otherwise. Real UTF-16 would not have matched.
	if match == nil || bytes.HasPrefix(bytes.ToUpper(match[1]), []byte("UTF-16")) {
		return ""
	}
	return string(match[1])
}

// byteOrderOf goes by where the zero halves of ASCII characters stand. The standard says that
// unmarked UTF-16 is big-endian, but Windows writes it little-endian.
func byteOrderOf(head []byte) (*Charset, error) {
	var zeros [2]int
	plainlyLittle := false
	for i, b := range head {
		if b != 0 {
			continue
		}
		zeros[i%2]++
		if i%2 == 1 && isRareRow(head[i-1]) {
			plainlyLittle = true
		}
	}
	switch {
	case zeros[1] <= zeros[0]:
		return utf16BE, nil
	case plainlyLittle || zeros[1] == len(head)/2:
		return utf16LE, nil
	}
	return nil, errors.New("the byte order of this UTF-16 cannot be told: it needs a byte order mark, or the charset utf-16be or utf-16le")
}

// isRareRow reports whether b is ASCII that big-endian text hardly ever has before a zero.
// It often has U+2500 (a line), U+3000 (a wide space) and the ideographs from U+4E00 on.
func isRareRow(b byte) bool { return b >= '\t' && b < 0x4E && b != 0x25 && b != 0x30 }

const byteOrderMark = "\uFEFF"

// toUTF8 decodes, drops a byte order mark, and makes an XML declaration tell the truth.
func (c *Charset) toUTF8(r io.Reader) (io.Reader, error) {
	r = explainingReader{transform.NewReader(r, c.decoder()), "the text is not valid " + c.name}
	head, err := io.ReadAll(io.LimitReader(r, headSize))
	head = bytes.TrimPrefix(head, []byte(byteOrderMark))
	if at := xmlDeclaration.FindSubmatchIndex(head); at != nil && !bytes.EqualFold(head[at[2]:at[3]], []byte("UTF-8")) {
		head = slices.Concat(head[:at[2]], []byte("UTF-8"), head[at[3]:])
	}
	return io.MultiReader(bytes.NewReader(head), r), err
}
