package main

import (
	"bytes"
	_ "embed"
	"errors"
	"os"
	"slices"
	"text/template"
)

//go:embed chart.svg.tmpl
var chartTemplate string

// Lengths in the chart, in pixels.
const (
	longestBar  = 440
	rowHeight   = 24
	titleHeight = 30
	panelGap    = 12
)

type chart struct {
	Height int
	Panels []panel
}

// A panel is one scenario, on a scale of its own.
type panel struct {
	Top   int
	Title string
	Bars  []bar
}

type bar struct {
	Top         int
	Length      float64
	Name, Value string
	Relay       bool
}

// saveChart draws the median rates of the scenarios in which Relay meets other systems.
func (all results) saveChart(path string) error {
	c := chart{Height: 52}
	for _, sc := range []scenario{intake64, intakeBatches, kafkaSustained} {
		rates := slices.DeleteFunc(slices.Clone(all[sc.name]), func(s series) bool { return s.Metric != rate })
		if len(rates) == 0 {
			continue
		}
		highest := 1.0
		for _, s := range rates {
			highest = max(highest, median(s.Rounds))
		}
		p := panel{Top: c.Height, Title: sc.about}
		for i, s := range rates {
			value := median(s.Rounds)
			p.Bars = append(p.Bars, bar{
				Top: titleHeight + i*rowHeight, Length: max(longestBar*value/highest, 0),
				Name: s.Contender, Value: formatFigure(value), Relay: s.Contender == relay,
			})
		}
		c.Panels = append(c.Panels, p)
		c.Height += titleHeight + len(rates)*rowHeight + panelGap
	}
	if len(c.Panels) == 0 {
		return errors.New("-chart: no results of intake-64, intake-batches or kafka-sustained")
	}
	var svg bytes.Buffer
	if err := template.Must(template.New("chart").Parse(chartTemplate)).Execute(&svg, c); err != nil {
		return err
	}
	return os.WriteFile(path, svg.Bytes(), 0o644)
}
