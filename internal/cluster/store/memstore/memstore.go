// Package memstore is a store.Backend in memory, for tests.
package memstore

import (
	"bytes"
	"context"
	"io"
	"io/fs"
	"maps"
	"strings"
	"sync"
)

// Objects is an empty backend when it is zero.
type Objects struct {
	mu      sync.Mutex
	objects map[string][]byte
}

// Put implements store.Backend.
func (o *Objects) Put(_ context.Context, key string, body *io.SectionReader, _ func()) error {
	data, err := io.ReadAll(body)
	if err != nil {
		return err
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.objects == nil {
		o.objects = map[string][]byte{}
	}
	o.objects[key] = data
	return nil
}

// Get implements store.Backend.
func (o *Objects) Get(_ context.Context, key string, offset, length int64) (io.ReadCloser, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	data, ok := o.objects[key]
	if !ok {
		return nil, fs.ErrNotExist
	} else if length < 0 {
		length = int64(len(data))
	}
	return io.NopCloser(io.NewSectionReader(bytes.NewReader(data), offset, length)), nil
}

// Head implements store.Backend.
func (o *Objects) Head(ctx context.Context, key string) error {
	_, err := o.Get(ctx, key, 0, 0)
	return err
}

// List implements store.Backend.
func (o *Objects) List(_ context.Context, folder string, visit func(string, int64)) error {
	o.mu.Lock()
	objects := maps.Clone(o.objects)
	o.mu.Unlock()
	for key, data := range objects {
		if strings.HasPrefix(key, folder) {
			visit(key, int64(len(data)))
		}
	}
	return nil
}

// Delete implements store.Backend.
func (o *Objects) Delete(_ context.Context, key string) error {
	o.mu.Lock()
	defer o.mu.Unlock()
	delete(o.objects, key)
	return nil
}
