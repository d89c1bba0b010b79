package store

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/stele/stele/colmeta/internal/column"
	"github.com/stele/stele/colmeta/internal/pack"
	"github.com/stele/stele/colmeta/internal/schema"
	"github.com/stele/stele/colmeta/stats"
	"github.com/stele/stele/lsm"
)

// layout is a schema that some file has. The table's own schema is worked out
// again only when a layout gains its first live file or loses its last.
type layout struct {
	id      int64
	numbers []uint32 // of its stored columns
	files   int64    // live before this commit
	change  int64
}

// layouts is what a commit has learned of them.
type layouts struct {
	byID     map[int64]*layout
	byHash   map[string]*layout
	created  []string // hashes
	last     *layout
	lastForm []byte
	form     []byte
	registry *schema.Registry // nil until it has to change
}

func (v *View) registry() (*schema.Registry, error) {
	data, err := v.get(nil, key(registrySpace))
	if err != nil {
		return nil, err
	}
	return schema.ParseRegistry(data)
}

func (w *Writer) loadRegistry() (err error) {
	if w.registry == nil {
		w.registry, err = w.base.registry()
	}
	return err
}

func (v *View) layout(id int64) (*layout, error) {
	data, err := v.get(nil, key(useSpace, uint32(id)))
	r := pack.NewReader(data)
	l := &layout{id: id, files: int64(r.Uint())}
	for number := int64(0); r.More(); {
		number += r.Int()
		l.numbers = append(l.numbers, uint32(number))
	}
	return l, cmp.Or(err, r.Err())
}

func (l *layout) append(dst []byte) []byte {
	dst = pack.AppendUints(dst, l.files+l.change)
	var before int64
	for _, number := range l.numbers {
		dst, before = binary.AppendVarint(dst, int64(number)-before), int64(number)
	}
	return dst
}

func (w *Writer) layoutByID(id int64) (l *layout, err error) {
	if l = w.byID[id]; l == nil {
		l, err = w.base.layout(id)
		w.byID[id] = l
	}
	return l, err
}

func (w *Writer) layoutOf(columns []stats.Column) (*layout, error) {
	if w.form = schema.AppendColumns(w.form[:0], columns); bytes.Equal(w.form, w.lastForm) {
		return w.last, nil
	}
	sum := sha256.Sum256(w.form)
	hash := string(sum[:16])
	if w.byHash[hash] == nil {
		l, err := w.findLayout(hash, columns)
		if err != nil {
			return nil, err
		}
		w.byHash[hash] = l
	}
	w.last, w.lastForm, w.form = w.byHash[hash], w.form, w.lastForm
	return w.last, nil
}

func (w *Writer) findLayout(hash string, columns []stats.Column) (*layout, error) {
	id, err := w.base.get(nil, append(key(layoutSpace), hash...))
	if err != nil {
		return nil, err
	}
	if len(id) > 0 {
		l, err := w.layoutByID(int64(pack.NewReader(id).Uint()))
		if err == nil && len(l.numbers) != len(columns) {
			err = pack.ErrMalformed
		}
		return l, err
	}
	if err := schema.Validate(columns); err != nil {
		return nil, fmt.Errorf("%w: %w", lsm.ErrInvalid, err)
	}
	if err := w.loadRegistry(); err != nil {
		return nil, err
	}
	l := &layout{id: w.head.nextLayout}
	for _, c := range columns {
		l.numbers = append(l.numbers, w.registry.Number(c))
	}
	w.head.nextLayout++
	w.byID[l.id], w.created = l, append(w.created, hash)
	return l, nil
}

// Declare fixes the table's schema. With no columns it follows the files again.
func (w *Writer) Declare(columns []stats.Column) error {
	err := schema.Validate(columns)
	ids := map[int]bool{}
	for _, c := range columns {
		if c.ID > 0 && ids[c.ID] {
			err = errors.Join(err, fmt.Errorf("id %d occurs twice", c.ID))
		}
		if len(c.Default.Bytes()) > column.MaxBound {
			err = errors.Join(err, fmt.Errorf("the default of %q is over %d bytes", c.Path, column.MaxBound))
		}
		ids[c.ID] = true
	}
	if err != nil {
		return fmt.Errorf("%w: declared schema: %w", lsm.ErrInvalid, err)
	}
	if err := w.loadRegistry(); err != nil {
		return err
	}
	w.changed = w.changed || !bytes.Equal(schema.AppendColumns(nil, columns), schema.AppendColumns(nil, w.registry.Declared))
	w.registry.Declared = columns
	return nil
}

// writeLayouts records the live files of each layout, and the schema that follows.
func (w *Writer) writeLayouts() error {
	for _, hash := range w.created {
		w.out.SetIn(w.tree, append(key(layoutSpace), hash...), pack.AppendUints(nil, w.byHash[hash].id))
	}
	ids := slices.Sorted(maps.Keys(w.byID))
	for _, change := range [...]int{-1, +1} { // in this order, columns that return take their new places
		for _, id := range ids {
			l := w.byID[id]
			if l.change*int64(change) <= 0 {
				continue
			}
			w.out.SetIn(w.tree, key(useSpace, uint32(id)), l.append(nil))
			if l.files > 0 && l.files+l.change > 0 {
				continue
			}
			if err := w.loadRegistry(); err != nil {
				return err
			}
			if err := w.registry.Use(l.numbers, change); err != nil {
				return err
			}
		}
	}
	if w.registry == nil {
		return nil
	}
	w.head.columns = int64(w.registry.Len())
	w.out.SetIn(w.tree, key(registrySpace), w.registry.Append(nil))
	if w.head.Files == 0 && len(w.registry.Declared) == 0 {
		return nil // a table without files keeps its last schema
	}
	return w.writeNames(w.registry.Tops())
}
