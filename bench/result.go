package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math"
	"os"
	"slices"
)

// results are by scenario.
type results map[string]result

type result []series

// A series is one contender's figure, round by round.
type series struct {
	Contender string    `json:"contender"`
	Metric    metric    `json:"metric"`
	Rounds    []float64 `json:"rounds"`
}

func (r *result) add(contender string, taken figures) {
	for _, m := range slices.Sorted(maps.Keys(taken)) {
		if s := r.find(m, contender); s != nil {
			s.Rounds = append(s.Rounds, taken[m])
		} else {
			*r = append(*r, series{contender, m, []float64{taken[m]}})
		}
	}
}

func (r result) find(m metric, contender string) *series {
	for i, s := range r {
		if s.Metric == m && s.Contender == contender {
			return &r[i]
		}
	}
	return nil
}

// loadResults returns none if there is no such file.
func loadResults(path string) (results, error) {
	all := results{}
	text, err := os.ReadFile(path)
	if errors.Is(err, os.ErrNotExist) {
		return all, nil
	}
	if err != nil {
		return nil, err
	}
	if err := json.Unmarshal(text, &all); err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return all, nil
}

func (all results) save(path string) error {
	text, err := json.MarshalIndent(all, "", " ")
	if err != nil {
		return err
	}
	return os.WriteFile(path, append(text, '\n'), 0o600)
}

func median(values []float64) float64 { return quantile(values, 0.5) }

// quantile interpolates between the two nearest values.
func quantile(values []float64, q float64) float64 {
	sorted := slices.Sorted(slices.Values(values))
	whole, part := math.Modf(q * float64(len(sorted)-1))
	below := int(whole)
	return sorted[below]*(1-part) + sorted[min(below+1, len(sorted)-1)]*part
}
