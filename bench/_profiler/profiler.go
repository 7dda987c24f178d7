// The benchmark's -profile flag compiles this file into the relay command. Nothing else does.

package main

import (
	"bytes"
	"errors"
	"fmt"
	"log"
	"os"
	"os/signal"
	"path/filepath"
	"runtime/pprof"
	"syscall"
)

// One SIGUSR1 starts a profile and the next ends it. The file "running" exists in between.
func init() {
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGUSR1)
	go func() {
		prefix := filepath.Join(os.TempDir(), fmt.Sprintf("profile-%d.", os.Getpid()))
		for range signals {
			var cpu, heap bytes.Buffer
			err := errors.Join(pprof.StartCPUProfile(&cpu), os.WriteFile(prefix+"running", nil, 0o600))
			<-signals
			pprof.StopCPUProfile()
			err = errors.Join(err, pprof.WriteHeapProfile(&heap),
				os.WriteFile(prefix+"cpu", cpu.Bytes(), 0o600), os.WriteFile(prefix+"heap", heap.Bytes(), 0o600),
				os.Remove(prefix+"running"))
			if err != nil {
				log.Fatal(err)
			}
		}
	}()
}
