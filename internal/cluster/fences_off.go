//go:build unfenced

package cluster

import "os"

// The fault tests build with this tag to show that they fail without a fence.
// The lease's clock would hide a missing write fence, so that takes both away.
var (
	readFence  = os.Getenv("STELE_UNFENCED") == ""
	writeFence = os.Getenv("STELE_UNFENCED") != "write"
)
