package main

import (
	"fmt"
	"math"
	"slices"
	"strings"
)

const tableHead = "| Scenario | Of | Figure | Median | Range | Target | |\n|---|---|---|--:|--:|--:|---|\n"

// table returns the results in Markdown.
func (all results) table() string {
	var text strings.Builder
	text.WriteString(tableHead)
	for _, sc := range scenarios {
		text.WriteString(sc.rows(all[sc.name]))
	}
	return text.String()
}

// rows gives each figure, and then each ratio.
func (sc scenario) rows(r result) string {
	var lines []target
	for _, s := range r {
		line := figure(s.Metric, s.Contender)
		for _, t := range sc.targets {
			if t.metric == s.Metric && t.of == s.Contender && t.over == "" {
				line = t
			}
		}
		lines = append(lines, line)
	}
	lines = append(lines, slices.DeleteFunc(slices.Clone(sc.targets), func(t target) bool { return t.over == "" })...)

	var text strings.Builder
	heading := sc.about
	for _, t := range lines {
		values := t.values(r)
		if len(values) == 0 {
			continue
		}
		of, spread := t.of, ""
		if t.over != "" {
			of += " ÷ " + t.over
		}
		if len(values) > 1 {
			spread = formatFigure(slices.Min(values)) + " to " + formatFigure(slices.Max(values))
		}
		bounds, verdict := t.judge(median(values))
		fmt.Fprintf(&text, "| %s | %s | %s | %s | %s | %s | %s |\n", heading, of, t.metric, formatFigure(median(values)), spread, bounds, verdict)
		heading = ""
	}
	return text.String()
}

func formatFigure(value float64) string {
	switch size := math.Abs(value); {
	case size < 10:
		return fmt.Sprintf("%.2f", value)
	case size < 100:
		return fmt.Sprintf("%.1f", value)
	}
	digits := fmt.Sprintf("%.0f", value)
	for at := len(digits) - 3; at > 0 && digits[at-1] != '-'; at -= 3 {
		digits = digits[:at] + "," + digits[at:]
	}
	return digits
}
