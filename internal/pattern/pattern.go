// Package pattern matches the names of parties and recipients.
package pattern

import "strings"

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
