package settings

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/relay/relay/internal/textfile"
)

// variablesName is the file, beside the main one, that gives values to ${NAME}.
const variablesName = "relay.env"

// Variables are what ${NAME} stood for in one reading of a configuration. A process's environment
// never changes, so the file counts before it: a supervisor may have copied its old values there.
type Variables struct {
	path   string
	inFile map[string]string
	// unreadable is set if the file exists and cannot be read, as when only the supervisor may.
	unreadable error
	// fromEnvironment holds the names that were used and that the file did not give.
	fromEnvironment map[string]bool
}

func readVariables(dir string) (v Variables, warnings []Problem) {
	v = Variables{path: filepath.Join(dir, variablesName), fromEnvironment: map[string]bool{}}
	text, err := textfile.Read(v.path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		v.unreadable = err
	}
	var badLines []int
	v.inFile, badLines = parseVariables(string(text))
	for _, line := range badLines {
		warnings = append(warnings, Problem{At: Position{v.path, line}, Text: "this line sets nothing; write NAME=value, and close every quote"})
	}
	return v, warnings
}

func (v Variables) lookUp(name string) (string, error) {
	if value, set := v.inFile[name]; set {
		return value, nil
	}
	v.fromEnvironment[name] = true
	value, set := os.LookupEnv(name)
	switch {
	case set:
		return value, nil
	case v.unreadable != nil:
		return "", fmt.Errorf("the environment variable %s is not set, and %s cannot be read: %w", name, v.path, v.unreadable)
	}
	return "", fmt.Errorf("the environment variable %s is not set", name)
}

// blindness says so if the file may hold values other than those that were used.
func (v Variables) blindness() []Problem {
	if v.unreadable == nil || len(v.fromEnvironment) == 0 {
		return nil
	}
	return []Problem{{At: Position{File: v.path}, Text: fmt.Sprintf("cannot be read (%v), so no reload can take its values; let the node's user read it", v.unreadable)}}
}

// readByProcess matches the variables that Go itself reads, once.
var readByProcess = regexp.MustCompile(`(?i)^(https?_proxy|no_proxy|ssl_cert_(file|dir)|tmpdir|gomemlimit|gogc|gomaxprocs|godebug)$`)

// CheckInForce lists the variables that only the process's environment can put in force, and that it lacks.
func (v Variables) CheckInForce() (problems []Problem) {
	for _, name := range slices.Sorted(maps.Keys(v.inFile)) {
		if readByProcess.MatchString(name) && v.inFile[name] != os.Getenv(name) {
			problems = append(problems, Problem{At: Position{File: v.path}, Path: name,
				Text: "has no effect, since it counts only in the environment: export it before the start, as the systemd unit does, or remove it"})
		}
	}
	return problems
}

// CheckReplaces lists the changes since old that a running process cannot follow.
func (v Variables) CheckReplaces(old Variables) []Problem {
	if v.unreadable != nil {
		return v.blindness()
	}
	var problems []Problem
	named := maps.Clone(v.inFile)
	maps.Copy(named, old.inFile)
	for _, name := range slices.Sorted(maps.Keys(named)) {
		problem := Problem{At: Position{File: v.path}, Path: name}
		switch now := v.inFile[name]; {
		case v.fromEnvironment[name]:
			problem.Text = "is gone, and the value from the start would go on working; give it a new one, or remove what refers to it"
		case readByProcess.MatchString(name) && now != old.inFile[name] && now != os.Getenv(name):
			problem.Text = "changes only with a restart"
		default:
			continue
		}
		problems = append(problems, problem)
	}
	return problems
}

// The grammar of systemd's EnvironmentFile: a value is any quoted parts, and then the rest of the line.
const (
	quotedPart = `'[^']*'|"(?:[^"\\]|\\.)*"`
	plainPart  = `(?:[^'" \t\n\\]|\\.)(?:[ \t]*(?:[^ \t\n\\]|\\.))*`
)

var (
	assignment     = regexp.MustCompile(`(?s)^[ \t]*(?:export[ \t]+)?([A-Za-z_]\w*)[ \t]*=[ \t]*((?:(?:` + quotedPart + `)[ \t]*)*(?:` + plainPart + `)?)[ \t]*(?:\n|$)`)
	valuePart      = regexp.MustCompile(`(?s)` + quotedPart + `|` + plainPart)
	plainEscape    = regexp.MustCompile(`\\\n|\\(.)`)
	escapeInQuotes = regexp.MustCompile("\\\\\n|\\\\([\"\\\\$`])")
)

// parseVariables reads text as systemd does, so that both find the same values. Of two for one name, the last counts.
func parseVariables(text string) (values map[string]string, badLines []int) {
	values = map[string]string{}
	for line := 1; text != ""; {
		if match := assignment.FindStringSubmatch(text); match != nil {
			values[match[1]] = unquote(match[2])
			line += strings.Count(match[0], "\n")
			text = text[len(match[0]):]
			continue
		}
		first, rest, _ := strings.Cut(text, "\n")
		if content := strings.TrimSpace(first); content != "" && content[0] != '#' && content[0] != ';' {
			badLines = append(badLines, line)
		}
		line++
		text = rest
	}
	return values, badLines
}

func unquote(value string) string {
	var text strings.Builder
	for _, part := range valuePart.FindAllString(value, -1) {
		switch part[0] {
		case '\'':
			text.WriteString(part[1 : len(part)-1])
		case '"':
			text.WriteString(escapeInQuotes.ReplaceAllString(part[1:len(part)-1], "$1"))
		default:
			text.WriteString(plainEscape.ReplaceAllString(part, "$1"))
		}
	}
	return text.String()
}
