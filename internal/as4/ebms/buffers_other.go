//go:build !unix

package ebms

import "runtime/debug"

func allocate(size int) (buffer []byte, free func(), err error) {
	return make([]byte, size), debug.FreeOSMemory, nil
}
