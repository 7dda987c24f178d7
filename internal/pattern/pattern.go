// Package pattern matches the names of parties and recipients.
package pattern

import (
	"slices"
	"strings"
)

// A Pattern is a name in which * stands for any run of characters, even none.
type Pattern string

// Match reports whether the whole of name fits the pattern.
func (p Pattern) Match(name string) bool {
	head, rest, wild := strings.Cut(string(p), "*")
	if !wild {
		return name == head
	}
	name, ok := strings.CutPrefix(name, head)
	for ok {
		if head, rest, wild = strings.Cut(rest, "*"); !wild {
			return strings.HasSuffix(name, head)
		}
		_, name, ok = strings.Cut(name, head)
	}
	return false
}

// A List holds patterns, of which those that begin with ! exclude, wherever they stand.
type List []string

// Match reports whether some pattern takes name and none excludes it.
func (l List) Match(name string) bool {
	matched := false
	for _, text := range l {
		if excluded, ok := strings.CutPrefix(text, "!"); ok {
			if Pattern(excluded).Match(name) {
				return false
			}
		} else if !matched {
			matched = Pattern(text).Match(name)
		}
	}
	return matched
}

// Meets reports whether a name can fit both the list and p. If exclusions cover p only together, it says yes.
func (l List) Meets(p Pattern) bool {
	met := false
	for _, text := range l {
		excluded, excludes := strings.CutPrefix(text, "!")
		if excludes && Pattern(excluded).Match(string(p)) {
			return false
		}
		met = met || !excludes && Pattern(text).meets(p)
	}
	return met
}

// Samples returns names that stand for all that fit p: the list takes all of those if it takes these.
// One is p itself, which only a pattern that covers p can match. The others are where p meets an exclusion.
func (l List) Samples(p Pattern) []string {
	names := []string{string(p)}
	for _, text := range l {
		if excluded, excludes := strings.CutPrefix(text, "!"); excludes && p.meets(Pattern(excluded)) {
			names = append(names, p.sharedName(Pattern(excluded)))
		}
	}
	return names
}

// sharedName returns a name that fits two patterns which meet.
func (p Pattern) sharedName(other Pattern) string {
	a, b := strings.Split(string(p), "*"), strings.Split(string(other), "*")
	switch {
	case len(a) == 1:
		return string(p)
	case len(b) == 1:
		return string(other)
	}
	lastA, lastB := len(a)-1, len(b)-1
	parts := slices.Concat([]string{longer(a[0], b[0])}, a[1:lastA], b[1:lastB], []string{longer(a[lastA], b[lastB])})
	return strings.Join(parts, "*")
}

func longer(a, b string) string {
	if len(a) < len(b) {
		return b
	}
	return a
}

func (p Pattern) meets(other Pattern) bool {
	a, b := strings.Split(string(p), "*"), strings.Split(string(other), "*")
	if len(a) == 1 || len(b) == 1 {
		return p.Match(string(other)) || other.Match(string(p))
	}
	// The middle of a name can hold whatever both ask for there, so only the ends must agree.
	endA, endB := a[len(a)-1], b[len(b)-1]
	return (strings.HasPrefix(a[0], b[0]) || strings.HasPrefix(b[0], a[0])) && (strings.HasSuffix(endA, endB) || strings.HasSuffix(endB, endA))
}
