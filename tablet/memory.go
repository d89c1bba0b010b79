package tablet

import "context"

// WriteMemory admits the large stored values that one write loads. It is asked
// while the row is locked, perhaps on another call's goroutine, so it must not
// wait for anything that a call waiting for a row may hold. An error fails the
// call, which then changes nothing.
type WriteMemory interface {
	// ReserveTest waits until a predicate may load a value of that size, in place of the last.
	ReserveTest(valueSize int) error
	// ReserveRewrite waits until rules may build values of that size in all. A call asks once.
	ReserveRewrite(size int) error
}

type writeMemoryKey struct{}

// WithWriteMemory keeps a CheckAndMutateRow or ReadModifyWriteRow call within a budget.
func WithWriteMemory(ctx context.Context, memory WriteMemory) context.Context {
	return context.WithValue(ctx, writeMemoryKey{}, memory)
}

// callMemory asks the WriteMemory of a context, if it has one.
type callMemory struct{ ctx context.Context }

func (m callMemory) Reserve(valueSize int) error {
	if memory, ok := m.ctx.Value(writeMemoryKey{}).(WriteMemory); ok {
		return memory.ReserveTest(valueSize)
	}
	return nil
}

func (m callMemory) ReserveRewrite(size int) error {
	if memory, ok := m.ctx.Value(writeMemoryKey{}).(WriteMemory); ok {
		return memory.ReserveRewrite(size)
	}
	return nil
}
