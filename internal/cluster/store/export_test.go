package store

import (
	"errors"
	"io"
	"os"

	"github.com/stele/stele/internal/filestore"
)

// FillSpool makes a file's spool keep what it has and take no more.
func FillSpool(file filestore.Writer) error {
	w := file.(*writer)
	spooled, err := io.ReadAll(io.NewSectionReader(w.spool, 0, w.spooled))
	path := w.spool.Name()
	if err = errors.Join(err, w.spool.Close(), os.WriteFile(path, spooled, 0o600)); err == nil {
		w.spool, err = os.Open(path)
	}
	return err
}

func BackendOf(s *Store) Backend { return s.backend }

// SetPartSize makes a store on S3 upload smaller files in parts.
func SetPartSize(s *Store, size int64) { s.backend.(*s3Backend).partSize = size }

// Size returns the bytes that the chunks take.
func (c *Cache) Size() int64 {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.size
}

var ReadSegment = readSegment
