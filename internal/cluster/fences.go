//go:build !unfenced

package cluster

const readFence, writeFence = true, true
