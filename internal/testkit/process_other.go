//go:build !linux

package testkit

import "syscall"

// Only Linux can end a child whose parent was killed.
func diesWithParent() *syscall.SysProcAttr { return nil }
