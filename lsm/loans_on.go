//go:build race || scribble

package lsm

const scribbling = true
