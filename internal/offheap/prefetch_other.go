//go:build !amd64 && !arm64

package offheap

import "unsafe"

// PrefetchAt does nothing on this architecture.
func PrefetchAt(unsafe.Pointer, int) {}
