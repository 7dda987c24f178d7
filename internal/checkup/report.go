// Package checkup holds what the checks of a node's surroundings find, and those that need no transport.
package checkup

import "fmt"

// A Level says how bad a finding is.
type Level string

// The levels of a finding. Package relay has a public constant of the same value for each.
const (
	OK      Level = "ok"
	Skipped Level = "skipped" // it cannot be checked from here
	Warning Level = "warning" // it works, but is unwise or will stop working
	Failure Level = "failure"
)

// A Finding is the result of one check.
type Finding struct {
	Level Level
	// Subject is what was checked, mostly as the key of its setting.
	Subject string
	Detail  string
	// Mend says what to do about a warning or failure.
	Mend string
}

// A Report collects the findings on one subject.
type Report struct {
	Subject  string
	Findings []Finding
}

// Pass notes what is in order.
func (r *Report) Pass(format string, args ...any) { r.add(OK, "", format, args) }

// Skip notes what cannot be checked.
func (r *Report) Skip(format string, args ...any) { r.add(Skipped, "", format, args) }

// Warn notes what is unwise, and how to mend it.
func (r *Report) Warn(mend, format string, args ...any) { r.add(Warning, mend, format, args) }

// Fail notes what does not work, and how to mend it.
func (r *Report) Fail(mend, format string, args ...any) { r.add(Failure, mend, format, args) }

func (r *Report) add(level Level, mend, format string, args []any) {
	r.Findings = append(r.Findings, Finding{level, r.Subject, fmt.Sprintf(format, args...), mend})
}
