package keyspace

import "github.com/stele/stele/lsm"

// Shape describes the tablet's tree.
func (t *Tablet) Shape() lsm.Shape {
	if !t.Held() {
		return lsm.Shape{}
	}
	return t.tree.Shape()
}

// Name returns that of the tablet's tree, or nothing if it is not held.
func (t *Tablet) Name() string {
	if !t.Held() {
		return ""
	}
	return t.tree.Name()
}
