package main

import (
	"fmt"
	"math"
)

// A target bounds the median of a figure, or of the rounds' ratios of two. Without bounds it is only reported.
type target struct {
	metric metric
	// over is the contender to divide by, if any.
	of, over    string
	least, most float64
}

func figure(m metric, of string) target { return ratio(m, of, "") }

func ratio(m metric, of, over string) target {
	return target{metric: m, of: of, over: over, least: math.Inf(-1), most: math.Inf(1)}
}

func (t target) atLeast(bound float64) target { t.least = bound; return t }
func (t target) atMost(bound float64) target  { t.most = bound; return t }

// values returns a value for each round, or none if a contender was left out.
func (t target) values(r result) (values []float64) {
	of, over := r.find(t.metric, t.of), r.find(t.metric, t.over)
	switch {
	case of == nil:
	case t.over == "":
		return of.Rounds
	case over != nil:
		for round := range min(len(of.Rounds), len(over.Rounds)) {
			values = append(values, of.Rounds[round]/over.Rounds[round])
		}
	}
	return values
}

// judge returns the bound in words, and whether value is within it.
func (t target) judge(value float64) (bound, verdict string) {
	switch {
	case !math.IsInf(t.least, 0):
		bound = fmt.Sprintf("≥ %v", t.least)
	case !math.IsInf(t.most, 0):
		bound = fmt.Sprintf("≤ %v", t.most)
	default:
		return "", ""
	}
	if t.least <= value && value <= t.most {
		return bound, "met"
	}
	return bound, "**missed**"
}
