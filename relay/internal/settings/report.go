// Package settings reads YAML files into plain structs, and reports all that is wrong with them at
// once, each problem with its file and line. It knows no setting of Relay's.
package settings

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/agnivade/levenshtein"
)

// A Position is a line of a file. Line is zero if it is not known.
type Position struct {
	File string
	Line int
}

func (p Position) String() string {
	if p.Line == 0 {
		return p.File
	}
	return p.File + ":" + strconv.Itoa(p.Line)
}

// A Problem is one thing that is wrong.
type Problem struct {
	At Position
	// Path names the setting, as in routes[0].webhook.url.
	Path string
	// Value, if any, is the subject of Text. It is kept apart so that one which came from the
	// environment, and may be a secret, can be replaced by its reference.
	Value string
	Text  string
}

func (p Problem) String() string {
	parts := []string{p.At.String(), p.Path, strings.TrimSpace(p.Value + " " + p.Text)}
	return strings.Join(slices.DeleteFunc(parts, func(part string) bool { return part == "" }), ": ")
}

// Join returns an error of one line a problem, in the order of their lines, or nil for none.
func Join(problems []Problem) error {
	slices.SortStableFunc(problems, func(a, b Problem) int {
		return cmp.Or(cmp.Compare(a.At.File, b.At.File), cmp.Compare(a.At.Line, b.At.Line))
	})
	lines := make([]error, len(problems))
	for i, problem := range problems {
		lines[i] = errors.New(problem.String())
	}
	return errors.Join(lines...)
}

// A Report collects what a check finds.
type Report struct {
	Problems, Warnings []Problem
	// Periods says, by path, when the settings work that do not last for ever.
	Periods map[string]Period
}

// A Period includes both of its ends.
type Period struct{ From, Until time.Time }

// Root returns the field that holds all others.
func (r *Report) Root() Field { return Field{report: r} }

// A Field is one setting under check.
type Field struct {
	report *Report
	path   string
}

// String returns the field's path.
func (f Field) String() string { return f.path }

// Key returns the field under f that has this name.
func (f Field) Key(name string) Field { return Field{f.report, keyPath(f.path, name)} }

// Index returns an item of the list f.
func (f Field) Index(i int) Field { return Field{f.report, indexPath(f.path, i)} }

// Fail reports a problem whose text shows no value.
func (f Field) Fail(format string, args ...any) {
	f.report.Problems = append(f.report.Problems, Problem{Path: f.path, Text: fmt.Sprintf(format, args...)})
}

// Bad reports a value that is no secret. The text follows it, as in "is not a host and port".
func (f Field) Bad(value, format string, args ...any) {
	f.report.Problems = append(f.report.Problems, Problem{Path: f.path, Value: quote(value), Text: fmt.Sprintf(format, args...)})
}

// Warn reports a setting that works but is unwise.
func (f Field) Warn(format string, args ...any) {
	f.report.Warnings = append(f.report.Warnings, Problem{Path: f.path, Text: fmt.Sprintf(format, args...)})
}

// Lasts notes when the setting works.
func (f Field) Lasts(period Period) {
	if f.report.Periods == nil {
		f.report.Periods = map[string]Period{}
	}
	f.report.Periods[f.path] = period
}

// OneOf returns the choice that value spells in any letter case. Otherwise it returns "", and
// reports the value unless that is empty.
func (f Field) OneOf(value string, choices ...string) string {
	for _, choice := range choices {
		if strings.EqualFold(value, choice) {
			return choice
		}
	}
	if value != "" {
		f.Bad(value, "is not one of %s", strings.Join(choices, ", "))
	}
	return ""
}

func quote(value string) string { return fmt.Sprintf("%.80q", value) }

func keyPath(parent, key string) string {
	switch {
	case key == "" || strings.ContainsFunc(key, notInName):
		return parent + "[" + strconv.Quote(key) + "]"
	case parent == "":
		return key
	}
	return parent + "." + key
}

func indexPath(parent string, i int) string { return parent + "[" + strconv.Itoa(i) + "]" }

func parentPath(path string) string { return path[:max(strings.LastIndexAny(path, ".["), 0)] }

func notInName(r rune) bool {
	return r > unicode.MaxASCII || r != '_' && r != '-' && !unicode.IsLetter(r) && !unicode.IsDigit(r)
}

// nearest returns the key that a misspelt one most likely means, or "".
func nearest(key string, keys []string) string {
	key = strings.ToLower(key)
	best, least := "", max(2, len(key)/3)+1
	for _, candidate := range keys {
		if distance := levenshtein.ComputeDistance(key, candidate); distance < least && distance < len(candidate) {
			best, least = candidate, distance
		}
	}
	return best
}
