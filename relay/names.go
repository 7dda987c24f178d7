package relay

import (
	"slices"
	"strings"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/pattern"
	"github.com/relay/relay/relay/internal/settings"
)

const (
	// reservedPrefix begins the names under which a node sends its own notices.
	reservedPrefix = "relay:"
	textRule       = "it needs 1 to 255 bytes, with no control character and no space at either end"
)

func fitsEnvelope(name string) bool { return (&hop.Envelope{From: name, To: name}).Validate() == nil }

// checkName refuses what cannot be the name of one sender or recipient.
func checkName(at settings.Field, name string) {
	switch {
	case !fitsEnvelope(name):
		at.Bad(name, "cannot be a name: %s", textRule)
	case strings.HasPrefix(name, reservedPrefix):
		at.Bad(name, "begins with %q, which is reserved for the node's own notices", reservedPrefix)
	case strings.Contains(name, "*") || name[0] == '!':
		at.Bad(name, "cannot be a name, because * and a leading ! belong to patterns")
	case strings.Contains(name, "/") || name == "." || name == "..":
		at.Bad(name, "cannot be a name, because it would not be one segment of a URL's path")
	}
}

// checkNodeName reports whether name can be that of a peer or a member.
func checkNodeName(at settings.Field, name string) bool {
	fits := nodeName.MatchString(name)
	if !fits {
		at.Bad(name, "is not a node's name, which has up to 64 letters, digits, dots, hyphens and underscores")
	}
	return fits
}

// planPattern checks a pattern that stands alone.
func planPattern(at settings.Field, text string) pattern.Pattern {
	switch {
	case text == "":
		at.Fail(`is missing: give a recipient's name, or a pattern such as "erp*" or "*"`)
	case !fitsEnvelope(text):
		at.Bad(text, "cannot match any name: %s", textRule)
	case text[0] == '!':
		at.Bad(text, "is an exclusion, which only a may_ list takes")
	case strings.Contains(text, ", "):
		at.Warn("is one name with a comma in it, not a list")
	}
	return pattern.Pattern(text)
}

// planPatterns checks a list of patterns and exclusions.
func planPatterns(at settings.Field, list []string) pattern.List {
	for i, text := range list {
		planPattern(at.Index(i), strings.TrimPrefix(text, "!"))
	}
	if len(list) > 0 && !slices.ContainsFunc(list, func(text string) bool { return !strings.HasPrefix(text, "!") }) {
		at.Fail(`has only exclusions, so it allows nothing; add "*" to allow the rest`)
	}
	return slices.Clone(list)
}

// refuseEmptyList is for a key whose absence allows more than any list does.
func refuseEmptyList(at settings.Field, list []string) {
	if list != nil && len(list) == 0 {
		at.Fail("is empty; give a value, or leave the key out for the default")
	}
}

// covers reports whether every name that fits later also fits earlier. Only a * of earlier can
// match a * of later, so it is enough to take later for a name.
func covers(earlier, later pattern.Pattern) bool { return later != "" && earlier.Match(string(later)) }
