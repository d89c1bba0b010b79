package keyspace

import (
	"cmp"
	"hash/maphash"
	"slices"
	"sync"
)

const (
	lockShards = 64
	maxIdle    = 64 // unused locks that a shard keeps for reuse
)

var lockSeed = maphash.MakeSeed()

// Claim asks for the lock on one key of a table.
type Claim struct {
	id        uint64
	exclusive bool
	lock      *keyLock
}

// Shared claims a key together with other shared claims.
func Shared(t *Table, key []byte) Claim {
	return Claim{id: maphash.Bytes(lockSeed, key) + uint64(t.id)}
}

// Exclusive claims a key alone.
func Exclusive(t *Table, key []byte) Claim {
	claim := Shared(t, key)
	claim.exclusive = true
	return claim
}

// Locks holds a reader-writer lock for each key in use, so that claims on
// different keys do not wait for each other. Keys are told apart by a 64-bit
// hash; a collision costs only a wait. The zero value is ready to use.
type Locks struct{ shards [lockShards]lockShard }

type lockShard struct {
	mu   sync.Mutex
	used map[uint64]*keyLock
	idle []*keyLock
}

type keyLock struct {
	sync.RWMutex
	users int // guarded by the shard's mu
}

// Lock waits for all the claims and returns what to pass to Unlock, in the
// memory of claims. Every caller locks in the same order, so none deadlocks.
func (l *Locks) Lock(claims []Claim) []Claim {
	slices.SortFunc(claims, func(a, b Claim) int { return cmp.Compare(a.id, b.id) })
	held := claims[:0]
	for _, claim := range claims {
		if n := len(held); n > 0 && held[n-1].id == claim.id {
			held[n-1].exclusive = held[n-1].exclusive || claim.exclusive
		} else {
			held = append(held, claim)
		}
	}
	for i := range held {
		claim := &held[i]
		claim.lock = l.shards[claim.id%lockShards].use(claim.id)
		if claim.exclusive {
			claim.lock.Lock()
		} else {
			claim.lock.RLock()
		}
	}
	return held
}

// Unlock releases what Lock returned.
func (l *Locks) Unlock(held []Claim) {
	for _, claim := range held {
		if claim.exclusive {
			claim.lock.Unlock()
		} else {
			claim.lock.RUnlock()
		}
		l.shards[claim.id%lockShards].release(claim.id, claim.lock)
	}
}

func (s *lockShard) use(id uint64) *keyLock {
	s.mu.Lock()
	defer s.mu.Unlock()
	lock := s.used[id]
	if lock == nil {
		if n := len(s.idle); n > 0 {
			lock, s.idle = s.idle[n-1], s.idle[:n-1]
		} else {
			lock = &keyLock{}
		}
		if s.used == nil {
			s.used = map[uint64]*keyLock{}
		}
		s.used[id] = lock
	}
	lock.users++
	return lock
}

func (s *lockShard) release(id uint64, lock *keyLock) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if lock.users--; lock.users == 0 {
		delete(s.used, id)
		if len(s.idle) < maxIdle {
			s.idle = append(s.idle, lock)
		}
	}
}
