package store

import (
	"container/list"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/stele/stele/internal/base"
	"github.com/stele/stele/internal/filestore"
	"github.com/stele/stele/internal/vfs"
)

const (
	// chunkSize is what one miss fetches. It takes an object store hardly longer than a block would.
	chunkSize     = 1 << 20
	chunkSuffix   = ".chunk"
	maxOpenChunks = 512
)

// Cache keeps the most recently used chunks of files on a local disk. Nothing in
// it is synced or trusted: the engine checks every block, and has a chunk that
// fails fetched again. A failure of the disk is a miss. A nil Cache holds nothing.
type Cache struct {
	dir     string
	limit   int64
	lock    io.Closer
	handles *filestore.Local

	mu     sync.Mutex
	files  map[string]map[int64]*chunk
	byUse  list.List // of the chunks that are ready, latest first
	size   int64
	closed bool
}

type chunkID struct {
	file  string
	index int64
}

func (id chunkID) name() string { return id.file + "." + strconv.FormatInt(id.index, 10) + chunkSuffix }

func parseChunkName(name string) (id chunkID, ok bool) {
	rest := strings.TrimSuffix(name, chunkSuffix)
	number := filepath.Ext(rest)
	id.file = strings.TrimSuffix(rest, number)
	id.index, _ = strconv.ParseInt(strings.TrimPrefix(number, "."), 10, 64)
	_, _, ok = base.ParseFileName(id.file)
	return id, ok && id.name() == name
}

type chunk struct {
	id    chunkID
	size  int64         // on the disk
	use   *list.Element // nil while it is being written
	data  filestore.Reader
	stale bool // it was dropped while it was being written
}

// OpenCache uses dir, which it creates, for at most about limit bytes. It takes
// over the chunks that an earlier process left there, and touches nothing else.
func OpenCache(dir string, limit int64) (*Cache, error) {
	c := &Cache{dir: dir, limit: limit, files: map[string]map[int64]*chunk{}}
	c.handles = filestore.New(filestore.Options{FS: vfs.OS{}, Dir: dir, MaxOpen: maxOpenChunks})
	err := os.MkdirAll(dir, 0o700)
	if err == nil {
		c.lock, err = vfs.OS{}.Lock(dir, false)
	}
	if err == nil {
		if err = c.load(); err != nil {
			_ = c.lock.Close() // the first error says more
		}
	}
	if err != nil {
		return nil, fmt.Errorf("open the cache in %s: %w", dir, err)
	}
	return c, nil
}

func (c *Cache) load() error {
	entries, err := os.ReadDir(c.dir)
	var found []os.FileInfo
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil && info.Mode().IsRegular() {
			found = append(found, info)
		}
	}
	slices.SortFunc(found, func(a, b os.FileInfo) int { return a.ModTime().Compare(b.ModTime()) })
	for _, info := range found {
		if id, ok := parseChunkName(info.Name()); ok {
			if ch := c.reserve(id, info.Size()); ch != nil {
				c.publish(ch, nil)
			} else {
				_ = c.handles.Delete(info.Name()) // the limit has been lowered
			}
		}
	}
	return err
}

// Close releases the directory and leaves the chunks for the next process.
func (c *Cache) Close() error {
	if c == nil {
		return nil
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed {
		return nil
	}
	c.closed, c.files = true, nil
	c.handles.Close()
	return c.lock.Close()
}

func (c *Cache) spoolDir() string {
	if c == nil {
		return ""
	}
	return c.dir
}

// read fills p from a chunk, and reports whether it could.
func (c *Cache) read(id chunkID, p []byte, offset int64) bool {
	c.mu.Lock()
	ch := c.files[id.file][id.index]
	if ch == nil || ch.use == nil {
		c.mu.Unlock()
		return false
	}
	c.byUse.MoveToFront(ch.use)
	c.mu.Unlock()
	n, _ := ch.data.ReadAt(p, offset)
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.files[id.file][id.index] != ch {
		_ = ch.data.Close() // the read may have opened it again
	} else if n < len(p) {
		c.remove(ch)
	}
	return n == len(p)
}

func (c *Cache) put(id chunkID, data []byte) {
	if c == nil || len(data) == 0 {
		return
	}
	if ch := c.reserve(id, int64(len(data))); ch != nil {
		c.publish(ch, os.WriteFile(c.handles.Path(id.name()), data, 0o600))
	}
}

// reserve makes room for a chunk that is not there. It returns nil if it cannot.
func (c *Cache) reserve(id chunkID, size int64) *chunk {
	c.mu.Lock()
	defer c.mu.Unlock()
	size = vfs.AlignUp(max(size, 1))
	if c.closed || size > c.limit || c.files[id.file][id.index] != nil {
		return nil
	}
	for c.size+size > c.limit {
		if c.byUse.Len() == 0 {
			return nil
		}
		c.remove(c.byUse.Back().Value.(*chunk))
	}
	if c.files[id.file] == nil {
		c.files[id.file] = map[int64]*chunk{}
	}
	ch := &chunk{id: id, size: size, data: c.handles.Open(id.name())}
	c.files[id.file][id.index], c.size = ch, c.size+size
	return ch
}

// publish ends the writing of a reserved chunk.
func (c *Cache) publish(ch *chunk, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed {
		return
	}
	if ch.use = c.byUse.PushFront(ch); err != nil || ch.stale {
		c.remove(ch)
	}
	// The spool shares the disk, so a cache that has filled it gives up a part for good.
	if vfs.IsFull(err) {
		c.limit = max(c.size*3/4, min(c.limit, chunkSize))
		for c.size > c.limit && c.byUse.Len() > 0 {
			c.remove(c.byUse.Back().Value.(*chunk))
		}
	}
}

// remove needs c.mu held.
func (c *Cache) remove(ch *chunk) {
	if ch.stale = true; ch.use == nil {
		return
	}
	c.byUse.Remove(ch.use)
	c.size -= ch.size
	if delete(c.files[ch.id.file], ch.id.index); len(c.files[ch.id.file]) == 0 {
		delete(c.files, ch.id.file)
	}
	// What cannot be deleted is found again at the next start.
	_, _ = c.handles.Delete(ch.id.name()), ch.data.Close()
}

func (c *Cache) drop(id chunkID) {
	if c == nil {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if ch := c.files[id.file][id.index]; ch != nil {
		c.remove(ch)
	}
}

func (c *Cache) forget(file string) {
	if c == nil {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, ch := range c.files[file] {
		c.remove(ch)
	}
}
