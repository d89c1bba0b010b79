package lsm

// Shape is how a tree's bytes are laid out at one moment.
type Shape struct {
	Name          string     `json:"name"`
	MemtableBytes int64      `json:"memtableBytes"`
	Runs          []RunShape `json:"runs"` // newest first
}

// RunShape is one sorted run. Its sizes include large values.
type RunShape struct {
	Bytes int64 `json:"bytes"`
	Keys  int64 `json:"keys"`
	// Files has the bytes that the run uses of each of its tables, in key order.
	Files []int64 `json:"files"`
}

// Shape describes the tree. It reads nothing, and is empty for a tree that is gone.
func (t *Tree) Shape() Shape {
	shape := Shape{Name: t.Name()}
	v := t.view.Load()
	if v == nil {
		return shape
	}
	shape.MemtableBytes = v.memtableBytes()
	for _, r := range v.runs {
		files := make([]int64, len(r.slices))
		for i, s := range r.slices {
			files[i] = s.Scale(s.Table.TotalSize())
		}
		shape.Runs = append(shape.Runs, RunShape{Bytes: r.size, Keys: r.keys, Files: files})
	}
	return shape
}
