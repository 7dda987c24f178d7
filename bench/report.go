package main

import (
	"fmt"
	"slices"
	"strings"
	"text/tabwriter"
)

// report tabulates the result of run. A ratio is the median of the rounds' own ratios.
func (sc scenario) report(figures [][]float64) string {
	var text strings.Builder
	fmt.Fprintf(&text, "\n%s: %s\n", sc.name, sc.about)
	table := tabwriter.NewWriter(&text, 0, 0, 3, ' ', tabwriter.AlignRight)
	fmt.Fprintf(table, "%s\tmedian\tlowest\thighest\t%s ÷ this\t\n", sc.unit, sc.contenders[0].name)
	for i, c := range sc.contenders {
		own := figures[i]
		ratios := make([]float64, len(own))
		for round := range own {
			ratios[round] = figures[0][round] / own[round]
		}
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%.2f\t\n", c.name,
			formatFigure(median(own)), formatFigure(slices.Min(own)), formatFigure(slices.Max(own)), median(ratios))
	}
	table.Flush()
	return text.String() + "\n"
}

func median(values []float64) float64 {
	sorted := slices.Sorted(slices.Values(values))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}

func formatFigure(figure float64) string {
	if figure < 100 {
		return fmt.Sprintf("%.3g", figure)
	}
	return fmt.Sprintf("%.0f", figure)
}
