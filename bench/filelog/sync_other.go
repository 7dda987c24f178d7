//go:build !linux

package filelog

import "os"

func syncData(file *os.File) error { return file.Sync() }
