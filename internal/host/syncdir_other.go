//go:build !windows

package host

func (Host) flushDir(string) error { return nil }
