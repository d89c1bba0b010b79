package colmeta

import (
	"github.com/stele/stele/colmeta/internal/store"
	"github.com/stele/stele/lsm"
)

// GroupPrefix and a table's name make the name under which it moves between the servers of a cluster.
const GroupPrefix = treePrefix

// Adopt lets a shared catalog create a table. One that exists needs only to be attached to the engine.
func (c *Catalog) Adopt(table string) {
	c.creating.Lock()
	defer c.creating.Unlock()
	c.held[table] = true
}

// Release undoes Adopt, before the engine detaches the table.
func (c *Catalog) Release(table string) {
	c.creating.Lock()
	defer c.creating.Unlock()
	delete(c.held, table)
}

// create keeps a commit that has outlasted a move from making a second copy of its table.
func (c *Catalog) create(table string) (*lsm.Tree, error) {
	c.creating.RLock()
	defer c.creating.RUnlock()
	if c.shared && !c.held[table] {
		return nil, lsm.ErrDetached
	}
	return c.db.CreateTree(lsm.TreeSpec{Name: treePrefix + table, Kind: kind, Settings: []byte(store.Format)})
}
