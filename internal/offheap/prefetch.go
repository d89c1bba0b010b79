//go:build amd64 || arm64

package offheap

import "unsafe"

// PrefetchAt is Prefetch for the size bytes at p, which need not exist.
//
//go:noescape
func PrefetchAt(p unsafe.Pointer, size int)
