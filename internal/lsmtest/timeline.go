package lsmtest

import (
	"errors"
	"fmt"
	"slices"
)

// moment is the state that one commit or tree edit leads to.
type moment struct {
	serial int
	state  state
}

// timeline holds every state that a recovery may find. A power cut may lead back to
// any of them; a kill only to the last acknowledged one or to those after it, whose
// commits are in progress or returned an error.
type timeline struct {
	moments      []moment
	acknowledged int
}

func (l *timeline) present() *moment { return &l.moments[l.acknowledged] }

func (l *timeline) attempt(m moment) { l.moments = append(l.moments, m) }

func (l *timeline) acknowledge() { l.acknowledged = len(l.moments) - 1 }

// settle records that the present is durable.
func (l *timeline) settle() { l.moments, l.acknowledged = l.moments[l.acknowledged:], 0 }

func (l *timeline) losePower() { l.acknowledged = 0 }

func (l *timeline) clone() timeline { return timeline{slices.Clone(l.moments), l.acknowledged} }

// recover makes got, which was read from a reopened DB, the present.
func (l *timeline) recover(got state) error {
	var mismatches []error
	for i := l.acknowledged; i < len(l.moments); i++ {
		m := &l.moments[i]
		err := m.state.admits(got)
		if err == nil {
			m.state, l.acknowledged = m.state.narrowedTo(got), i
			return nil
		}
		mismatches = append(mismatches, fmt.Errorf("after commit %d: %w", m.serial, err))
	}
	return fmt.Errorf("recovery is no prefix of the commits that holds all it must:\n%w", errors.Join(mismatches...))
}
