//go:build !nofence

package cluster

const readFence, writeFence = true, true
