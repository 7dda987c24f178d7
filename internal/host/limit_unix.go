//go:build unix

package host

import "syscall"

// descriptorLimit is the process's, which Go has raised as far as it may.
func descriptorLimit() int {
	var limit syscall.Rlimit
	if syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit) != nil {
		return mostDescriptors
	}
	return int(min(limit.Cur, mostDescriptors))
}
