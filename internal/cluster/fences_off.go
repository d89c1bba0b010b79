//go:build nofence

package cluster

import (
	"os"
	"strings"
)

// The fault tests build with this tag to show that they fail without a fence.
// Without the read fence a server also never notices that its lease is over.
var (
	readFence  = !strings.Contains(os.Getenv("STELE_WITHOUT"), "read")
	writeFence = !strings.Contains(os.Getenv("STELE_WITHOUT"), "write")
)
