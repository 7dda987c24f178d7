package xmltree

import (
	"errors"
	"fmt"
	"io"
	"strings"
	"unicode/utf8"
)

// A handler is told of a document's nodes in order. Long text may come in several leaves.
type handler interface {
	start(*Element) error
	end(*Element) error
	leaf(node) error
}

// A scanner checks that a document is well formed, and holds only a window of it.
type scanner struct {
	window string
	// source is nil once the window reaches the end.
	source io.Reader
	buffer []byte
	// fragment allows any content at the top, not just one element.
	fragment bool
	hadRoot  bool
	open     []*Element
	scope    scope
}

var errUnfinished = errors.New("the XML ends too soon")

// fill makes the window longer than any tag, or else reach the end.
func (s *scanner) fill() error {
	if s.source == nil || len(s.window) > MaxTag {
		return nil
	}
	if s.buffer == nil {
		s.buffer = make([]byte, 4*MaxTag)
	}
	n, err := 0, error(nil)
	for n <= 2*MaxTag && err == nil {
		var more int
		more, err = s.source.Read(s.buffer[n:])
		n += more
	}
	if s.window += string(s.buffer[:n]); errors.Is(err, io.EOF) {
		s.source, err = nil, nil
	}
	return err
}

func (s *scanner) skip(prefix string) (found bool) {
	s.window, found = strings.CutPrefix(s.window, prefix)
	return found
}

func (s *scanner) document(h handler) error {
	if err := s.fill(); err != nil {
		return err
	}
	s.skip("\uFEFF")
	// Blank lines before the declaration are against the rules, but gateways send them.
	if rest := strings.TrimLeft(s.window, whitespace); len(rest) > 5 && rest[:5] == "<?xml" && isSpace(rest[5]) {
		var found bool
		if _, s.window, found = strings.Cut(rest, "?>"); !found {
			return errUnfinished
		}
	}
	for {
		if err := s.fill(); err != nil {
			return err
		}
		if s.window == "" {
			break
		}
		if err := s.step(h); err != nil {
			return err
		}
	}
	if len(s.open) > 0 || !s.hadRoot && !s.fragment {
		return errUnfinished
	}
	return nil
}

func (s *scanner) outsideRoot() bool { return len(s.open) == 0 && !s.fragment }

func (s *scanner) step(h handler) error {
	switch {
	case !s.skip("<"):
		return s.text(h)
	case s.skip("/"):
		return s.endTag(h)
	case s.skip("?"):
		return s.instruction(h)
	case s.skip("!--"):
		err := s.until("--", checkCharacters)
		if err == nil && !s.skip(">") {
			return errors.New("a comment holds two hyphens")
		}
		return err
	case !s.outsideRoot() && s.skip("![CDATA["):
		return s.until("]]>", func(text string) error {
			if err := checkCharacters(text); err != nil {
				return err
			}
			return h.leaf(node{text: lineEnds.Replace(text)})
		})
	case s.skip("!"):
		return errors.New("a DTD or other declaration is not allowed")
	}
	return s.startTag(h)
}

// cut returns where to divide a window that goes on: short of its last bytes, which may begin a
// delimiter, and within neither a character nor a line end.
func (s *scanner) cut() int {
	at := len(s.window) - 8
	for i := 1; i < utf8.UTFMax && !utf8.RuneStart(s.window[at]); i++ {
		at--
	}
	if s.window[at-1] == '\r' && s.window[at] == '\n' {
		at--
	}
	return at
}

// until passes on, piece by piece, all that comes before the delimiter.
func (s *scanner) until(delimiter string, use func(string) error) error {
	for {
		piece, rest, found := strings.Cut(s.window, delimiter)
		if !found {
			if s.source == nil {
				return errUnfinished
			}
			at := s.cut()
			piece, rest = s.window[:at], s.window[at:]
		}
		s.window = rest
		if err := errors.Join(use(piece), s.fill()); err != nil || found {
			return err
		}
	}
}

func (s *scanner) text(h handler) error {
	end := strings.IndexByte(s.window, '<')
	seen := end
	if end < 0 {
		if end, seen = len(s.window), len(s.window); s.source != nil {
			end = s.cut()
			if reference := strings.LastIndexByte(s.window[:end], '&'); reference > 0 && !strings.Contains(s.window[reference:end], ";") {
				end = reference
			}
		}
	}
	if strings.Contains(s.window[:seen], "]]>") {
		return errors.New(`text holds "]]>"`)
	}
	raw := s.window[:end]
	if s.window = s.window[end:]; s.outsideRoot() {
		if strings.Trim(raw, whitespace) != "" {
			return errors.New("there is text outside the root element")
		}
		return nil
	}
	text, err := decodeText(raw, lineEnds)
	if err != nil {
		return err
	}
	return h.leaf(node{text: text})
}

// within takes what comes before the delimiter, which must be near.
func (s *scanner) within(delimiter string) (string, error) {
	end := strings.Index(s.window[:min(len(s.window), MaxTag-len("</"))], delimiter)
	if end < 0 {
		return "", errLongTag
	}
	text := s.window[:end]
	s.window = s.window[end+len(delimiter):]
	return text, nil
}

var errLongTag = fmt.Errorf("a tag is malformed, or does not end within %d bytes", MaxTag)

func (s *scanner) instruction(h handler) error {
	text, err := s.within("?>")
	if err != nil {
		return err
	}
	target, text := cutName(text)
	if !isName(target) || strings.EqualFold(target, "xml") || text != "" && !isSpace(text[0]) || checkCharacters(text) != nil {
		return errors.New("a processing instruction is malformed")
	}
	return h.leaf(node{target: target, text: lineEnds.Replace(strings.TrimLeft(text, whitespace))})
}

func (s *scanner) endTag(h handler) error {
	text, err := s.within(">")
	if err != nil {
		return err
	}
	name, err := splitName(strings.TrimRight(text, whitespace))
	if last := len(s.open) - 1; err != nil || last < 0 || s.open[last].Prefix != name.Prefix || s.open[last].Local != name.Local {
		return fmt.Errorf("the end tag %.64q closes nothing", text)
	}
	return s.close(h)
}

func (s *scanner) close(h handler) error {
	e := s.open[len(s.open)-1]
	s.open, s.scope = s.open[:len(s.open)-1], s.scope[:len(s.scope)-len(e.declarations)]
	return h.end(e)
}

func (s *scanner) startTag(h handler) error {
	if s.outsideRoot() && s.hadRoot {
		return errors.New("there is a second root element")
	}
	if len(s.open) == MaxDepth {
		return fmt.Errorf("elements are nested more than %d deep", MaxDepth)
	}
	tag := s.window[:min(len(s.window), MaxTag-len("<"))]
	e, rest, err := readTag(tag)
	if err != nil {
		return err
	}
	// An element that stays open must not keep a window that the stream has left behind.
	if s.source != nil && strings.HasPrefix(rest, ">") {
		e, _, _ = readTag(strings.Clone(tag[:len(tag)-len(rest)+1]))
	}
	s.window = s.window[len(tag)-len(rest):]
	s.open, s.scope, s.hadRoot = append(s.open, e), append(s.scope, e.declarations...), true
	if err := e.resolve(s.scope); err != nil {
		return err
	}
	if err := h.start(e); err != nil || s.skip(">") {
		return err
	}
	s.skip("/>")
	return s.close(h)
}
