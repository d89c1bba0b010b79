package store

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"math/rand/v2"
	"strconv"
	"strings"

	"github.com/stele/stele/internal/base"
	"github.com/stele/stele/internal/manifest"
)

// Kind is the folder of an object.
type Kind string

// The kinds of objects.
const (
	FileObject     Kind = "files/"
	ManifestObject Kind = "manifests/"
	LogObject      Kind = "log/"
)

// Object is one entry of a listing.
type Object struct {
	Key  string
	Kind Kind
	// Name follows the folder. A file's is the one that manifests use.
	Name string
	// Incarnation wrote it. Number is its counter, or for a log its segment.
	Incarnation, Number uint64
	Size                int64
}

func fileKey(name string) string        { return string(FileObject) + name }
func manifestKey(id base.FileID) string { return string(ManifestObject) + id.String() }

func segmentKey(incarnation, n uint64) string {
	return fmt.Sprintf("%s%016x/%016x", LogObject, incarnation, n)
}

// parseObject accepts only the keys that this package makes.
func parseObject(kind Kind, key string) (o Object, ok bool) {
	o = Object{Key: key, Kind: kind, Name: strings.TrimPrefix(key, string(kind))}
	var id base.FileID
	switch kind {
	case LogObject:
		left, right, _ := strings.Cut(o.Name, "/")
		o.Incarnation, _ = strconv.ParseUint(left, 16, 64)
		o.Number, _ = strconv.ParseUint(right, 16, 64)
		return o, key == segmentKey(o.Incarnation, o.Number)
	case ManifestObject:
		ok = id.UnmarshalText([]byte(o.Name)) == nil && key == manifestKey(id)
	case FileObject:
		var fileType base.FileType
		id, fileType, ok = base.ParseFileName(o.Name)
		ok = ok && key == fileKey(id.Name(fileType))
	}
	o.Incarnation, o.Number = id.Incarnation, uint64(id.Counter)
	return o, ok
}

// Objects lists a kind, in no order. It leaves out what has a name of another form.
func (s *Store) Objects(ctx context.Context, kind Kind) ([]Object, error) {
	const pageSize = 1000 // of S3
	objects, err := retry(ctx, s, call{verb: "list", key: string(kind), count: &s.lists}, func(ctx context.Context, progress func()) (objects []Object, err error) {
		err = s.backend.List(ctx, string(kind), func(key string, size int64) {
			if o, ok := parseObject(kind, key); ok {
				o.Size = size
				objects = append(objects, o)
			}
			progress()
		})
		return objects, err
	})
	s.lists.Add(int64(len(objects) / pageSize))
	return objects, err
}

// Probe reports whether objects of a kind can be looked for and written. What
// it writes is empty and of no incarnation, so it is garbage if it stays.
func (s *Store) Probe(ctx context.Context, kind Kind) error {
	id := base.FileID{Counter: rand.Uint32()}
	key := map[Kind]string{
		FileObject: fileKey(id.Name(base.TableFile)), ManifestObject: manifestKey(id), LogObject: segmentKey(0, uint64(id.Counter)),
	}[kind]
	if _, err := s.exists(ctx, key); err != nil {
		return err
	} else if err := s.Put(ctx, key, nil); err != nil {
		return err
	}
	_ = s.Delete(ctx, key) // or else the master does
	return nil
}

// PutManifest stores the groups of one edit.
func (s *Store) PutManifest(ctx context.Context, id base.FileID, groups []*manifest.Group) error {
	body, err := manifest.EncodeGroups(groups)
	if err != nil {
		return err
	}
	key := manifestKey(id)
	return s.Put(ctx, key, seal(key, append([]byte(manifestMagic), body...)))
}

// Manifest returns what PutManifest stored.
func (s *Store) Manifest(ctx context.Context, id base.FileID) ([]*manifest.Group, error) {
	key := manifestKey(id)
	body, err := s.getSealed(ctx, key, manifestMagic)
	if err != nil {
		return nil, err
	}
	return manifest.ParseGroups(s.location+key, body)
}

const (
	manifestMagic = "SteleGrp"
	segmentMagic  = "SteleSeg"
	trailerSize   = 4 + 4
)

// checksum covers the key too, so that an object under another's name fails.
func checksum(key string, data []byte) uint32 {
	return base.Checksum(crc32.ChecksumIEEE([]byte(key)), 0, data)
}

// seal ends an object with the format's version and a checksum.
func seal(key string, data []byte) []byte {
	data = binary.LittleEndian.AppendUint32(data, base.FormatVersion)
	return binary.LittleEndian.AppendUint32(data, checksum(key, data))
}

// getSealed returns what lies between an object's magic and its trailer.
func (s *Store) getSealed(ctx context.Context, key, magic string) ([]byte, error) {
	for range 2 { // the damage may have happened on the way
		data, err := s.Get(ctx, key)
		if errors.Is(err, fs.ErrNotExist) {
			return nil, &base.CorruptError{File: s.location + key, Reason: "the object is missing"}
		} else if err != nil {
			return nil, err
		}
		end := len(data) - trailerSize
		if end >= len(magic) && string(data[:len(magic)]) == magic && binary.LittleEndian.Uint32(data[end+4:]) == checksum(key, data[:end+4]) {
			return data[len(magic):end], base.CheckFormat(s.location+key, binary.LittleEndian.Uint32(data[end:]))
		}
	}
	return nil, &base.CorruptError{File: s.location + key, Reason: "checksum mismatch"}
}
