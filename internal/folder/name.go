package folder

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"mime"
	"path"
	"regexp"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/envelope"
)

// Bytes of a name's parts. The whole leaves room for a folder within Windows' 260 characters.
const (
	maxSender = 32
	maxStem   = 64
)

var (
	plainExtension = regexp.MustCompile(`^\.[A-Za-z0-9]{1,8}$`)
	// A desktop acts on such a file as soon as it shows the folder.
	activeExtensions = []string{".lnk", ".url", ".scf", ".desktop"}
	// This table is the same on every machine, as the system's is not.
	extensions = map[string]string{"json": ".json", "xml": ".xml", "csv": ".csv", "pdf": ".pdf", "zip": ".zip", "plain": ".txt"}
)

// Name returns SENDER_NAME_HASH.EXTENSION, which is one ordinary file's name on every system. The hash
// keeps messages apart whatever the rest has lost, and where letter case does not count. Since an
// underscore comes before any dot, it is never a device of Windows.
//
// An id can be used again once the node has forgotten it, so the time of storing is part of the hash.
func Name(e *hop.Envelope, storedAt time.Time) string {
	stem, extension := e.ID, ""
	if suggested := e.Properties[envelope.FileNameProperty]; suggested != "" {
		stem = path.Base(strings.ReplaceAll(suggested, `\`, "/"))
		if last := path.Ext(stem); plainExtension.MatchString(last) && !slices.Contains(activeExtensions, strings.ToLower(last)) {
			stem, extension = strings.TrimSuffix(stem, last), last
		}
	}
	media, _, _ := mime.ParseMediaType(e.ContentType)
	extension = cmp.Or(extension, extensions[media[strings.LastIndexAny(media, "/+")+1:]])
	if strings.EqualFold(e.ContentEncoding, "gzip") && !strings.EqualFold(extension, ".gz") {
		extension += ".gz"
	}
	sum := sha256.Sum256(fmt.Appendf(nil, "%x %x %x %x %d", e.From, e.To, e.ID, e.Digest[:], storedAt.UnixNano()))
	return fmt.Sprintf("%s_%s_%x%s", tame(e.From, maxSender), tame(stem, maxStem), sum[:10], extension)
}

// tame keeps letters, digits and inner hyphens, and puts a hyphen for each run of anything else.
func tame(text string, limit int) string {
	words := strings.FieldsFunc(text, func(r rune) bool { return !unicode.IsLetter(r) && !unicode.IsDigit(r) })
	text = strings.Join(words, "-")
	return cmp.Or(strings.ToValidUTF8(text[:min(len(text), limit)], ""), "x")
}
