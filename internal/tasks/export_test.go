package tasks

import "github.com/stele/stele/internal/tasks/internal/rows"

func (s *Store) eachQueue(do func(*queue)) {
	for _, id := range s.Projects() {
		p, _ := s.known(id)
		for _, q := range p.allQueues() {
			q.mu.Lock()
			do(q)
			q.mu.Unlock()
		}
	}
}

// RingTimers fires those that are due by the store's clock.
func (s *Store) RingTimers() {
	s.eachQueue(func(q *queue) {
		if q.nudgeLocked(); q.timerDue != 0 && q.timerDue <= rows.At(q.now()) {
			q.timerDue = 0
			q.wakeLocked(0)
		}
	})
}

// Busy counts the dispatchers, the attempts and the timers that are set.
func (s *Store) Busy() (dispatchers, attempts, timers int) {
	s.eachQueue(func(q *queue) {
		if attempts += q.active; q.dispatching {
			dispatchers++
		}
		if q.timerDue != 0 {
			timers++
		}
	})
	return dispatchers, attempts, timers
}
