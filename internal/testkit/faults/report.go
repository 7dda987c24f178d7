package main

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/relay/relay/internal/testkit/faulty"
	"github.com/relay/relay/internal/testkit/workload"
)

// report prints what struck and what arrived, and returns the breaches of the promise.
func (r *run) report() error {
	fmt.Println("\nFaults that struck:")
	faults := 0
	for _, kind := range slices.Sorted(maps.Keys(r.struck)) {
		fmt.Printf("%8d  %s\n", r.struck[kind], kind)
		faults += r.struck[kind]
	}
	fmt.Println("And all along, between peers:")
	outer, inner := r.chain.Outer.Struck(), r.chain.Inner.Struck()
	for _, fault := range faulty.Faults {
		fmt.Printf("%8d  %s\n", outer[fault]+inner[fault], fault)
	}

	fmt.Println()
	var all workload.Verdict
	var breaches []error
	for _, f := range r.flows {
		v := f.history.Verdict()
		fmt.Printf("Messages %s: %v\n", f.name, v)
		if err := v.Err(); err != nil {
			breaches = append(breaches, fmt.Errorf("%s: %w", f.name, err))
		}
		all.Add(v)
	}
	fmt.Printf("\nSeed %d, %d faults in %v: %v\n", r.seed, faults, time.Since(r.started).Round(time.Second), all)
	return errors.Join(breaches...)
}
