package keyspace

import "github.com/stele/stele/lsm"

// Shape describes the tablet's tree.
func (t *Tablet) Shape() lsm.Shape {
	if !t.Held() {
		return lsm.Shape{}
	}
	return t.tree.Shape()
}
