package keyspace

import "github.com/stele/stele/lsm"

// Shape describes the tablet's tree.
func (t *Tablet) Shape() lsm.Shape {
	if !t.isHeld() {
		return lsm.Shape{}
	}
	return t.tree.Shape()
}

// Name returns that of the tablet's tree, or nothing if it is not held.
func (t *Tablet) Name() string {
	if !t.isHeld() {
		return ""
	}
	return t.tree.Name()
}
