//go:build unix

package ebms

import "syscall"

// allocate maps memory outside the heap. On the heap, a large buffer would let as much garbage
// again pile up before the next collection, and would outlast its slot.
func allocate(size int) (buffer []byte, free func(), err error) {
	buffer, err = syscall.Mmap(-1, 0, size, syscall.PROT_READ|syscall.PROT_WRITE, syscall.MAP_ANON|syscall.MAP_PRIVATE)
	return buffer, func() { _ = syscall.Munmap(buffer) }, err
}
