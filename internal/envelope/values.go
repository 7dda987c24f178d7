package envelope

import (
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/relay/relay/hop"
)

// FileNameProperty is the property in which a sender suggests a file's name.
const FileNameProperty = "filename"

// ParseSequence reads a sequence number. name is what the sender called it.
func ParseSequence(name, text string) (uint64, error) {
	number, err := strconv.ParseUint(text, 10, 63)
	if err != nil || number == 0 {
		return 0, hop.Errorf(hop.InvalidRequest, "%s is %.64q; it must be a whole number from 1 to 2^63-1", name, text)
	}
	return number, nil
}

// ParseExpires reads a time (RFC 3339 or an HTTP date), or a duration from now. A bare number is
// refused, since it could be seconds from now or since 1970.
func ParseExpires(name, text string) (time.Time, error) {
	if at, err := time.Parse(time.RFC3339, strings.ToUpper(text)); err == nil {
		return at.UTC(), nil
	}
	if at, err := time.Parse(http.TimeFormat, strings.ToUpper(text)); err == nil {
		return at, nil
	}
	if after, err := time.ParseDuration(strings.ToLower(text)); err == nil && after > 0 {
		return time.Now().Add(after).UTC(), nil
	}
	return time.Time{}, hop.Errorf(hop.InvalidRequest,
		"%s is %.64q; it must be a time with its zone, as in 2030-01-31T12:00:00Z, or a duration, as in 90s or 12h", name, text)
}

func parseBool(name, text string) (bool, error) {
	switch strings.ToLower(text) {
	case "true", "1", "?1":
		return true, nil
	case "false", "0", "?0":
		return false, nil
	}
	return false, hop.Errorf(hop.InvalidRequest, "%s is %.64q; it must be true or false", name, text)
}

// unquote reads text that is, as a whole, one string in double quotes.
func unquote(text string) (unquoted string, ok bool) {
	inner, opened := strings.CutPrefix(text, `"`)
	inner, closed := strings.CutSuffix(inner, `"`)
	if !opened || !closed || !strings.ContainsAny(inner, `"\`) {
		return inner, opened && closed
	}
	var out strings.Builder
	for i := 0; i < len(inner); i++ {
		switch inner[i] {
		case '"':
			return "", false
		case '\\':
			if i++; i == len(inner) || inner[i] != '"' && inner[i] != '\\' {
				return "", false
			}
		}
		out.WriteByte(inner[i])
	}
	return out.String(), true
}
