package xmltree

import (
	"bytes"
	"io"
	"regexp"
	"strings"

	"github.com/relay/relay/internal/convert"
)

// headSize is how much of a document shows its encoding.
const headSize = 256

var declaredEncoding = regexp.MustCompile(`^<\?xml\s[^>]*?encoding\s*=\s*["']([^"']*)["']`)

// decoded returns a document as UTF-8, or nil if it is that already. head is its beginning.
func decoded(head []byte, document io.Reader) (io.Reader, error) {
	var name string
	if bytes.HasPrefix(head, []byte{0xFF, 0xFE}) {
		name = "UTF-16LE"
	} else if bytes.HasPrefix(head, []byte{0xFE, 0xFF}) {
		name = "UTF-16BE"
	} else if match := declaredEncoding.FindSubmatch(head[:min(len(head), headSize)]); match != nil {
		name = string(match[1])
	}
	// A declaration of UTF-16 that could be read byte by byte is mistaken.
	if name == "" || strings.EqualFold(name, "UTF-8") || strings.EqualFold(name, "UTF-16") {
		return nil, nil
	}
	charset, err := convert.LookUp(name)
	if err != nil {
		return nil, err
	}
	return charset.Decode(document)
}
