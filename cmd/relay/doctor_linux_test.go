package main

import (
	"syscall"
	"testing"
)

func TestDoctorFailsALimitOfFilesThatNoNodeStartsWith(t *testing.T) {
	var was syscall.Rlimit
	succeed(t, syscall.Getrlimit(syscall.RLIMIT_NOFILE, &was))
	succeed(t, syscall.Setrlimit(syscall.RLIMIT_NOFILE, &syscall.Rlimit{Cur: 200, Max: was.Max}))
	defer func() { succeed(t, syscall.Setrlimit(syscall.RLIMIT_NOFILE, &was)) }()
	doctor(t, exitFailure, "").has("may open only 200 files")
}
