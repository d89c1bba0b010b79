package tasks

// Confine has a shared store begin the queues of only the projects that it holds, so that a
// call which has outlasted a move makes no second table. It comes before the first call.
func (s *Store) Confine(holds func(project string) bool) { s.holds = holds }

// Leave is Release for a project that the store no longer holds, whose first write may be under way.
func (s *Store) Leave(project string) {
	s.creating.Lock()
	s.creating.Unlock() //nolint:staticcheck // it only waits for that write
	s.Release(project)
}
