package cluster

import (
	"strings"

	etcd "go.etcd.io/etcd/client/v3"
)

// Record returns a small value that a group's owner has published. The caller must not change it.
func (n *Node) Record(key string) ([]byte, bool) {
	n.mu.Lock()
	defer n.mu.Unlock()
	value, found := n.view.records[key]
	return value, found
}

// Records returns those whose keys start with prefix.
func (n *Node) Records(prefix string) map[string][]byte {
	n.mu.Lock()
	defer n.mu.Unlock()
	records := map[string][]byte{}
	for key, value := range n.view.records {
		if strings.HasPrefix(key, prefix) {
			records[key] = value
		}
	}
	return records
}

// PutRecordAs publishes a value if this server owns the group, and returns once
// the map has it. Only ErrGone leaves the outcome unknown.
func (n *Node) PutRecordAs(group, key string, value []byte) error {
	return n.writeAs(group, etcd.OpPut(n.prefix+recordsFolder+key, string(value)))
}

// DeleteRecordAs withdraws a value, as PutRecordAs publishes one.
func (n *Node) DeleteRecordAs(group, key string) error {
	return n.writeAs(group, etcd.OpDelete(n.prefix+recordsFolder+key))
}

func (n *Node) writeAs(group string, op etcd.Op) error {
	n.catalogMu.Lock()
	revision, err := int64(0), ErrRevoked
	if h := n.holding(group); h != nil && h.Owner == n.id {
		revision, err = n.write(change{ops: []etcd.Op{op}})
	}
	n.catalogMu.Unlock()
	if err != nil {
		return err
	}
	return n.awaitRevision(n.ctx, revision)
}
