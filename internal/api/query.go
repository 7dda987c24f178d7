package api

import (
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/relay/relay/internal/envelope"
)

// query returns the parameters with the given names, and refuses any other: a misspelled filter
// would otherwise select everything.
func (x *exchange) query(names ...string) (url.Values, error) {
	values, err := x.lenientQuery(names...)
	if err != nil {
		return nil, err
	}
	for _, name := range slices.Sorted(maps.Keys(values)) {
		if !slices.Contains(names, name) {
			return nil, invalid("the parameter %.64q is not known; this path takes %s", name, strings.Join(names, ", "))
		}
	}
	return values, nil
}

// lenientQuery is query for a URL to which senders may add parameters of their own.
func (x *exchange) lenientQuery(names ...string) (url.Values, error) {
	if x.request.URL.RawQuery == "" {
		return nil, nil
	}
	values, err := url.ParseQuery(x.request.URL.RawQuery)
	if err != nil {
		return nil, invalid("the query is malformed: %v", err)
	}
	for _, name := range names {
		if _, err := envelope.Single(http.Header(values), name); err != nil {
			return nil, err
		}
	}
	return values, nil
}

// parseCount reads a number from 1, and lowers it to limit. Empty text gives fallback.
func parseCount(name, text string, fallback, limit int) (int, error) {
	if text == "" {
		return fallback, nil
	}
	count, err := strconv.Atoi(text)
	if err != nil || count < 1 {
		return 0, invalid("%s is %.64q; it must be a whole number from 1 to %d", name, text, limit)
	}
	return min(count, limit), nil
}

// parseDuration reads a duration or a number of seconds, and lowers it to limit. Empty text gives fallback.
func parseDuration(name, text string, fallback, limit time.Duration) (time.Duration, error) {
	if text == "" {
		return fallback, nil
	}
	spelled := strings.ToLower(text)
	if strings.Trim(text, "0123456789.") == "" {
		spelled += "s"
	}
	duration, err := time.ParseDuration(spelled)
	if err != nil || duration < 0 {
		return 0, invalid("%s is %.64q; it must be a duration, as in 500ms, 30s or 2m", name, text)
	}
	return min(duration, limit), nil
}
