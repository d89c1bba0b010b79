package stele

import (
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/stele/stele/lsm"
)

const (
	// lockWait covers a short command, or a server that is stopping.
	lockWait = 2 * time.Second
	lockPoll = 20 * time.Millisecond
	// noticeName is the file that holds a running server's address.
	noticeName = "SERVER"
)

func openWhenFree(dir string, opts lsm.Options) (*lsm.DB, error) {
	for deadline := time.Now().Add(lockWait); time.Now().Before(deadline); time.Sleep(lockPoll) {
		if db, err := lsm.Open(dir, opts); !errors.Is(err, lsm.ErrLocked) {
			return db, err
		}
	}
	if addr, err := os.ReadFile(filepath.Join(dir, noticeName)); err == nil {
		return nil, fmt.Errorf("%s: %w by a server: stop it, or reach it with --addr %s", dir, lsm.ErrLocked, addr)
	}
	return nil, fmt.Errorf("%s: %w by another process", dir, lsm.ErrLocked)
}

// notice tells those who find the directory locked where its server listens. It
// only improves a message, so a disk that refuses it stops nothing.
type notice struct {
	mu  sync.Mutex
	dir string // empty unless the directory is ours to write
}

func (n *notice) post(addr net.Addr) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.dir != "" && os.WriteFile(filepath.Join(n.dir, noticeName), []byte(addr.String()), 0o600) != nil {
		n.remove()
	}
}

// withdraw removes the notice for good.
func (n *notice) withdraw() {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.dir != "" {
		n.remove()
		n.dir = ""
	}
}

func (n *notice) remove() { _ = os.Remove(filepath.Join(n.dir, noticeName)) }
