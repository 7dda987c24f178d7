package settings

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strconv"
	"strings"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"

	"github.com/relay/relay/internal/textfile"
)

// parse returns the one document of a file, which is nil if the file is empty.
func parse(path string) (*yaml.Node, *Problem) {
	data, err := textfile.Read(path)
	if err != nil {
		return nil, &Problem{At: Position{File: path}, Text: err.Error()}
	}
	lines := strings.Split(string(data), "\n")
	for i, line := range lines {
		if !utf8.ValidString(line) {
			return nil, &Problem{At: Position{path, i + 1}, Text: "this line is not UTF-8; save the file as UTF-8"}
		}
		if at := strings.IndexFunc(line, func(r rune) bool { return r < ' ' && r != '\t' }); at >= 0 {
			return nil, &Problem{At: Position{path, i + 1}, Text: fmt.Sprintf("remove the control character %U", line[at])}
		}
	}
	var found *yaml.Node
	for decoder := yaml.NewDecoder(bytes.NewReader(data)); ; {
		var document yaml.Node
		switch err := decoder.Decode(&document); {
		case errors.Is(err, io.EOF):
			return found, nil
		case err != nil:
			return nil, syntaxProblem(path, lines, err)
		case isNull(document.Content[0]):
		case found != nil:
			return nil, &Problem{At: Position{path, document.Line}, Text: "a second document begins here; a file holds one"}
		default:
			found = document.Content[0]
			markBareTags(found, lines)
		}
	}
}

// markBareTags shows where a value began with "! ", which the parser drops. An exclusion would otherwise become a grant.
func markBareTags(node *yaml.Node, lines []string) {
	if node.Kind == yaml.ScalarNode && node.Style&yaml.TaggedStyle == 0 && node.Line <= len(lines) && startsTag(lines[node.Line-1], node.Column) {
		node.Style |= yaml.TaggedStyle
		node.Tag = "!"
	}
	for _, inner := range node.Content {
		markBareTags(inner, lines)
	}
}

// startsTag counts columns as the parser does: in characters, from 1.
func startsTag(line string, column int) bool {
	if !strings.Contains(line, "! ") {
		return false
	}
	characters := []rune(line)
	return column <= len(characters) && characters[column-1] == '!'
}

var (
	syntaxError   = regexp.MustCompile(`^yaml: (?:line (\d+): )?(.*)`)
	unknownAnchor = regexp.MustCompile(`^unknown anchor '(.*)' referenced`)
	syntaxHints   = []struct {
		sign *regexp.Regexp
		hint string
	}{
		{regexp.MustCompile(`^ *\t`), "indent with spaces, not tabs"},
		{regexp.MustCompile(`[\x{A0}\x{202F}\x{3000}]`), "replace the non-breaking or wide space with a plain one"},
		{regexp.MustCompile("^ *```"), "remove the Markdown fence"},
		{regexp.MustCompile(`^\s*/[/*]`), "a comment begins with #"},
		{regexp.MustCompile(`[{\[,] *(\w+: +)?\$\{`), `inside {} or [], put quotes around "${…}"`},
		{regexp.MustCompile(`[:\[,-] *[*!]`), "put quotes around a value that begins with * or !"},
		{regexp.MustCompile(`"[^"]*\\[^"]*"`), `write a path with \ in single quotes`},
	}
)

// syntaxProblem rewords the parser's error, which may lack a line or quote a secret that begins with *.
func syntaxProblem(path string, lines []string, err error) *Problem {
	line, text := 1, err.Error()
	if match := syntaxError.FindStringSubmatch(text); match != nil {
		line, _ = strconv.Atoi(match[1])
		line, text = max(line, 1), match[2]
	}
	if match := unknownAnchor.FindStringSubmatch(text); match != nil {
		text = "unknown anchor"
		for i, content := range lines {
			if strings.Contains(content, "*"+match[1]) {
				line = i + 1
				break
			}
		}
	}
	text = "not valid YAML: " + text
	// The parser often names a line next to the fault.
	for _, h := range syntaxHints {
		for _, at := range []int{line, line + 1, line - 1} {
			if 1 <= at && at <= len(lines) && h.sign.MatchString(lines[at-1]) {
				return &Problem{At: Position{path, at}, Text: text + "; " + h.hint}
			}
		}
	}
	return &Problem{At: Position{path, line}, Text: text}
}

func isNull(node *yaml.Node) bool { return node.Kind == yaml.ScalarNode && node.ShortTag() == "!!null" }
