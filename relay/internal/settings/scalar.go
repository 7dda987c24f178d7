package settings

import (
	"errors"
	"fmt"
	"math"
	"path/filepath"
	"reflect"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/relay/relay/internal/textfile"
)

var (
	reference    = regexp.MustCompile(`\$\$\{|\$\{[^}]*\}?`)
	variableName = regexp.MustCompile(`^[A-Za-z_]\w*$`)
	durationForm = regexp.MustCompile(`^(?:(\d+(?:\.\d+)?) ?d)?((?: ?\d+(?:\.\d+)? ?(?:h|ms|m|s|us|µs|ns))*)$`)
	wholeFloat   = regexp.MustCompile(`^\d+\.0$|^\d(\.\d+)?e\+?\d+$`)
	sizeForm     = regexp.MustCompile(`^\d+$|^\d+(\.\d+)? ?[a-z]+$`)
)

// expand replaces ${VAR} and ${file:PATH}, once: what they bring in is neither parsed nor expanded.
// It also returns the references that it replaced.
func (v Variables) expand(text, dir string) (expanded string, references []string, err error) {
	expanded = reference.ReplaceAllStringFunc(text, func(match string) string {
		if match == "$${" {
			return "${"
		}
		value, failed := v.follow(match, dir)
		if err == nil {
			err = failed
		}
		references = append(references, match)
		return value
	})
	if err == nil && expanded == "" && text != "" {
		err = fmt.Errorf("%s is empty", text)
	}
	return expanded, references, err
}

func (v Variables) follow(reference, dir string) (string, error) {
	name, closed := strings.CutSuffix(reference[len("${"):], "}")
	if path, ok := strings.CutPrefix(name, "file:"); ok && closed {
		path = resolve(dir, path)
		data, err := textfile.Read(path)
		if err != nil {
			return "", fmt.Errorf("cannot read %s: %w", path, err)
		}
		return strings.TrimRight(string(data), "\n"), nil
	}
	if !closed || !variableName.MatchString(name) {
		return "", errors.New("write a reference as ${NAME} or ${file:PATH}, and a plain ${ as $${")
	}
	return v.lookUp(name)
}

func resolve(dir, path string) string {
	if path == "" || filepath.IsAbs(path) {
		return path
	}
	return filepath.Join(dir, path)
}

// setScalar stores text in into. If it does not fit, it returns what would.
// An int64 is a duration or a size; counts are ints.
func setScalar(into reflect.Value, text string) (want string) {
	word := strings.ToLower(strings.TrimSpace(text))
	// Programs that write JSON or YAML may spell a whole number 10000.0 or 1e+06.
	if number, err := strconv.ParseFloat(word, 64); err == nil && wholeFloat.MatchString(word) && number < 1<<53 {
		word = strconv.FormatFloat(number, 'f', -1, 64)
	}
	switch kind := into.Kind(); {
	case kind == reflect.String:
		into.SetString(text)
	case into.Type() == reflect.TypeFor[time.Duration]():
		duration, ok := parseDuration(strings.TrimSpace(text))
		if !ok {
			return "a duration such as 500ms, 30s, 10m, 12h or 7d"
		}
		into.SetInt(int64(duration))
	case kind == reflect.Int64:
		// The form is checked first because the library would read 1,5GB as 15GB.
		size, err := humanize.ParseBytes(word)
		if !sizeForm.MatchString(word) || err != nil || size > math.MaxInt64/4 {
			return "a size such as 4096, 64KiB, 10MB or 2GiB"
		}
		into.SetInt(int64(size))
	case kind == reflect.Int:
		number, err := strconv.Atoi(strings.ReplaceAll(word, "_", ""))
		if err != nil {
			return "a whole number"
		}
		into.SetInt(int64(number))
	case kind == reflect.Float64:
		number, err := strconv.ParseFloat(word, 64)
		if err != nil || math.IsNaN(number) || math.IsInf(number, 0) {
			return "a number such as 2 or 1.5"
		}
		into.SetFloat(number)
	case kind == reflect.Bool:
		yes := word == "true" || word == "yes" || word == "on"
		if !yes && word != "false" && word != "no" && word != "off" {
			return "true or false"
		}
		into.SetBool(yes)
	default:
		panic("settings: cannot decode into " + into.Type().String())
	}
	return ""
}

// parseDuration reads Go's durations, with days in front.
func parseDuration(text string) (time.Duration, bool) {
	const day, maxDays = 24 * time.Hour, 36_500
	match := durationForm.FindStringSubmatch(text)
	if match == nil || text == "" {
		return 0, text == "0"
	}
	days, _ := strconv.ParseFloat("0"+match[1], 64)
	rest, err := time.ParseDuration("0" + strings.ReplaceAll(match[2], " ", ""))
	return time.Duration(days*float64(day)) + rest, err == nil && days <= maxDays && rest <= maxDays*day
}
