package xmltree

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"
)

const whitespace = " \t\r\n"

var (
	lineEnds        = strings.NewReplacer("\r\n", "\n", "\r", "\n")
	attributeSpaces = strings.NewReplacer("\r\n", " ", "\r", " ", "\n", " ", "\t", " ")
	entities        = map[string]rune{"lt": '<', "gt": '>', "amp": '&', "quot": '"', "apos": '\''}
)

func isCharacter(r rune) bool {
	return r >= ' ' && r <= 0xD7FF || r == '\t' || r == '\n' || r == '\r' || r >= 0xE000 && r <= 0xFFFD || r >= 0x10000 && r <= utf8.MaxRune
}

func checkCharacters(text string) error {
	if !utf8.ValidString(text) {
		return errors.New("the text is not UTF-8")
	}
	for _, r := range text {
		if !isCharacter(r) {
			return fmt.Errorf("XML cannot hold the character %U", r)
		}
	}
	return nil
}

// Legible replaces whatever XML cannot carry with U+FFFD.
func Legible(text string) string {
	return strings.Map(func(r rune) rune {
		if isCharacter(r) {
			return r
		}
		return utf8.RuneError
	}, text)
}

func isNameStart(r rune) bool {
	if r < utf8.RuneSelf {
		return r|0x20 >= 'a' && r|0x20 <= 'z' || r == '_'
	}
	return r >= 0xC0 && r <= 0x2FF && r != 0xD7 && r != 0xF7 || r >= 0x370 && r <= 0x1FFF && r != 0x37E ||
		r == 0x200C || r == 0x200D || r >= 0x2070 && r <= 0x218F || r >= 0x2C00 && r <= 0x2FEF || r >= 0x3001 && r <= 0xD7FF ||
		r >= 0xF900 && r <= 0xFDCF || r >= 0xFDF0 && r < utf8.RuneError || r >= 0x10000 && r <= 0xEFFFF
}

// isName reports whether text is a name without a colon.
func isName(text string) bool {
	for i, r := range text {
		later := r >= '0' && r <= '9' || r == '-' || r == '.' || r == 0xB7 || r >= 0x300 && r <= 0x36F || r == 0x203F || r == 0x2040
		if !isNameStart(r) && (i == 0 || !later) {
			return false
		}
	}
	return text != ""
}

// decodeText checks raw text, normalises its whitespace, and only then expands its references.
func decodeText(raw string, normalise *strings.Replacer) (string, error) {
	if err := checkCharacters(raw); err != nil {
		return "", err
	}
	if strings.ContainsAny(raw, "\r\n\t") {
		raw = normalise.Replace(raw)
	}
	before, rest, found := strings.Cut(raw, "&")
	if !found {
		return raw, nil
	}
	var text strings.Builder
	for ; found; before, rest, found = strings.Cut(rest, "&") {
		var name string
		name, rest, found = strings.Cut(rest, ";")
		r := expand(name)
		if !found || !isCharacter(r) {
			return "", fmt.Errorf("the reference %.20q is not allowed", "&"+name)
		}
		text.WriteString(before)
		text.WriteRune(r)
	}
	text.WriteString(before)
	return text.String(), nil
}

// expand returns 0 for an unknown reference.
func expand(name string) rune {
	digits, numeric := strings.CutPrefix(name, "#")
	if !numeric {
		return entities[name]
	}
	base := 10
	if hex, ok := strings.CutPrefix(digits, "x"); ok {
		digits, base = hex, 16
	}
	code, err := strconv.ParseUint(digits, base, 31)
	if err != nil {
		return 0
	}
	return rune(code)
}

// ParseTime reads an xsd:dateTime. One without a zone is in UTC.
func ParseTime(text string) (time.Time, error) {
	t, err := time.Parse(time.RFC3339, text)
	if err != nil {
		t, err = time.Parse("2006-01-02T15:04:05", text)
	}
	return t.UTC(), err
}

// FormatTime writes an xsd:dateTime in UTC, to the millisecond.
func FormatTime(t time.Time) string { return t.UTC().Format("2006-01-02T15:04:05.000Z") }
