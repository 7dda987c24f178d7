package main

import (
	"github.com/prometheus/procfs"

	"github.com/relay/relay/internal/testkit"
)

const mebibyte = 1 << 20

// processorSeconds reads the user and system time of a process, in steps of 10 ms.
func processorSeconds(p *testkit.Process) gauge {
	return func() (float64, error) {
		proc, err := procfs.NewProc(p.PID())
		if err != nil {
			return 0, err
		}
		stat, err := proc.Stat()
		return stat.CPUTime(), err
	}
}

// bytesWritten reads how much a process has sent to disks: logs, flushes and compactions alike.
func bytesWritten(p *testkit.Process) gauge {
	return func() (float64, error) {
		proc, err := procfs.NewProc(p.PID())
		if err != nil {
			return 0, err
		}
		traffic, err := proc.IO()
		return float64(traffic.WriteBytes), err
	}
}

// peakMebibytes returns the most that a process has had resident since it started.
func peakMebibytes(p *testkit.Process) (float64, error) {
	proc, err := procfs.NewProc(p.PID())
	if err != nil {
		return 0, err
	}
	status, err := proc.NewStatus()
	return float64(status.VmHWM) / mebibyte, err
}
