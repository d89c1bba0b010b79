package offheap

import "golang.org/x/sys/unix"

// adviseHuge is a hint; kernels without transparent huge pages refuse it.
func adviseHuge(b []byte) { _ = unix.Madvise(b, unix.MADV_HUGEPAGE) }
