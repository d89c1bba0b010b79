package store_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/minio/minio-go/v7"

	"github.com/stele/stele/internal/base"
	"github.com/stele/stele/internal/bucket/buckettest"
	"github.com/stele/stele/internal/cluster/store"
	"github.com/stele/stele/internal/cluster/store/memstore"
	"github.com/stele/stele/internal/manifest"
	"github.com/stele/stele/lsm"
)

func TestFolder(t *testing.T) { testBackend(t, "file://"+t.TempDir()+"/a b%20") }

func TestAFolderThatVanishesTakesNoWrites(t *testing.T) {
	dir := t.TempDir()
	s := must(store.Open("file://"+dir, store.Options{}))(t)
	check(t, store.NewLog(t.Context(), s, 1, func(context.Context) error { return nil }).Append(nil))
	check(t, os.RemoveAll(filepath.Join(dir, "log")))
	err := store.BackendOf(s).Put(t.Context(), "log/1/2", io.NewSectionReader(nil, 0, 0), func() {})
	if err == nil || len(must(os.ReadDir(dir))(t)) > 0 {
		t.Errorf("a write to the bare mount point gave %v", err)
	}
}

func TestS3(t *testing.T) {
	ctx, b := t.Context(), buckettest.StartSigned(t, "stele")
	const location = "s3://stele/a b%20"
	testBackend(t, location)

	const partSize = 5 << 20 // the least that S3 allows
	s := must(store.Open(location, patient))(t)
	store.SetPartSize(s, partSize)
	for size, parts := range map[int]string{partSize: "", partSize + 1: "2", 2*partSize + 12345: "3"} {
		name, data := fileName(uint32(size)), randomBytes(size)
		writeFile(t, store.NewFiles(ctx, s, nil), name, data)
		object := must(b.Client.StatObject(ctx, b.Name, "a b%20/files/"+name, minio.StatObjectOptions{}))(t)
		if _, got, _ := strings.Cut(object.ETag, "-"); got != parts || !bytes.Equal(must(s.Get(ctx, "files/"+name))(t), data) {
			t.Errorf("a file of %d bytes has the tag %s, want %q parts, or other bytes", size, object.ETag, parts)
		}
	}

	key := "files/" + fileName(partSize)
	for _, user := range []string{buckettest.Reader, "stranger", ""} {
		buckettest.SignAs(t, user)
		s := must(store.Open(location, patient))(t)
		wantError(t, s.Probe(ctx, store.FileObject), fs.ErrPermission)
		if _, err := s.Get(ctx, key); user == buckettest.Reader {
			check(t, err)
		} else {
			wantError(t, err, fs.ErrPermission)
		}
	}

	buckettest.SignAs(t, buckettest.Writer)
	missing := must(store.Open("s3://absent", store.Options{Timeout: time.Second}))(t)
	if _, err := missing.Get(t.Context(), "key"); err == nil || errors.Is(err, fs.ErrNotExist) {
		t.Errorf("a missing bucket gave %v, which would pass for a missing object", err)
	}
}

func testBackend(t *testing.T, location string) {
	ctx, s := t.Context(), must(store.Open(location+"/one/", patient))(t)
	for _, kind := range []store.Kind{store.FileObject, store.ManifestObject, store.LogObject} {
		check(t, s.Probe(ctx, kind))
	}
	_, err := s.Get(ctx, "absent")
	wantError(t, err, fs.ErrNotExist)
	check(t, s.Delete(ctx, "absent"))
	if listed := must(s.Objects(ctx, store.LogObject))(t); len(listed) > 0 {
		t.Fatalf("an empty store lists %v", listed)
	}

	name, data := fileName(7), randomBytes(2<<20+12345)
	writeFile(t, store.NewFiles(ctx, s, nil), name, data)
	check(t, s.Put(ctx, "files/notes.txt", nil))
	listed := must(s.Objects(ctx, store.FileObject))(t)
	want := store.Object{Key: "files/" + name, Kind: store.FileObject, Name: name, Incarnation: 1, Number: 7, Size: int64(len(data))}
	if !slices.Equal(listed, []store.Object{want}) {
		t.Errorf("listed %v, want %v", listed, want)
	}
	for _, cache := range []*store.Cache{nil, openCache(t, t.TempDir(), 2<<20)} {
		files := store.NewFiles(ctx, s, cache)
		compareReads(t, files.Open(name), data, 20)
		var whole bytes.Buffer
		if check(t, files.CopyFile(name, want.Size, &whole)); !bytes.Equal(whole.Bytes(), data) {
			t.Error("the copy differs")
		}
		wantError(t, files.CopyFile(name, want.Size+1, io.Discard), lsm.ErrCorrupt)
		_, err := files.Open(fileName(8)).ReadAt(make([]byte, 1), 0)
		wantError(t, err, lsm.ErrCorrupt)
	}
	check(t, s.Delete(ctx, want.Key))
	_, err = s.Get(ctx, want.Key)
	wantError(t, err, fs.ErrNotExist)

	play(t, rand.New(rand.NewPCG(1, 1)), store.BackendOf(must(store.Open(location+"/two", patient))(t)), 120)
}

func fileName(counter uint32) string {
	return base.FileID{Incarnation: 1, Counter: counter}.Name(base.TableFile)
}

func randomBytes(n int) []byte {
	data := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{byte(n)}).Read(data)
	return data
}

func openCache(t *testing.T, dir string, limit int64) *store.Cache {
	cache := must(store.OpenCache(dir, limit))(t)
	t.Cleanup(func() { check(t, cache.Close()) })
	return cache
}

func writeFile(t *testing.T, files *store.Files, name string, data []byte) {
	w := must(files.Create(name))(t)
	for piece := range slices.Chunk(data, 300_001) {
		must(w.Write(piece))(t)
	}
	check(t, w.Finish())
}

// compareReads reads also across chunks and past the end.
func compareReads(t *testing.T, file io.ReaderAt, data []byte, count int) {
	random := rand.New(rand.NewPCG(uint64(count), 0))
	for range count {
		offset, size := int64(random.IntN(len(data)*11/10)), 1+random.IntN(1<<random.IntN(22))
		got, want := make([]byte, size), make([]byte, size)
		n, err := file.ReadAt(got, offset)
		if wantN, wantErr := bytes.NewReader(data).ReadAt(want, offset); n != wantN || !errors.Is(err, wantErr) || !bytes.Equal(got[:n], want[:n]) {
			t.Errorf("a read of %d bytes at %d gave %d and %v, want %d and %v, or other bytes", size, offset, n, err, wantN, wantErr)
		}
	}
}

func TestBadLocationsAreRefused(t *testing.T) {
	for location, want := range map[string]string{
		"": "neither", "/data": "neither", "gs://bucket": "neither", "file://data": "three slashes", "file://": "three slashes", "s3://": "Bucket name",
	} {
		if _, err := store.Open(location, store.Options{}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q gave %v, want an error with %q", location, err, want)
		}
	}
}

func TestCacheIsBoundedAndOutlastsARestart(t *testing.T) {
	const limit = 4 << 20
	ctx, dir, s := t.Context(), t.TempDir(), store.New(&memstore.Objects{}, "test://", patient)
	foreign := filepath.Join(dir, "notes.0.chunk")
	check(t, os.WriteFile(foreign, nil, 0o600))
	onDisk := func() (size int64) {
		for _, entry := range must(os.ReadDir(dir))(t) {
			size += must(entry.Info())(t).Size()
		}
		return size
	}
	cache, small, large := openCache(t, dir, limit), randomBytes(3<<20-5), randomBytes(9<<20)
	_, err := store.OpenCache(dir, limit)
	wantError(t, err, lsm.ErrLocked)
	writeFile(t, store.NewFiles(ctx, s, cache), fileName(1), small)
	check(t, cache.Close())

	cache = openCache(t, dir, limit)
	files := store.NewFiles(ctx, s, cache)
	got := make([]byte, len(small))
	if must(files.Open(fileName(1)).ReadAt(got, 0))(t); !bytes.Equal(got, small) || s.Requests().Gets > 0 {
		t.Errorf("a file that was written here took %d requests to read, or differs", s.Requests().Gets)
	}
	writeFile(t, files, fileName(2), large)
	var readers sync.WaitGroup
	for i := range 4 {
		readers.Go(func() { compareReads(t, files.Open(fileName(1)), small, 40+i) })
		readers.Go(func() { compareReads(t, files.Open(fileName(2)), large, 40+i) })
		files.Forget(fileName(1))
	}
	if readers.Wait(); onDisk() > cache.Size() || cache.Size() > limit || onDisk() == 0 {
		t.Errorf("the cache counts %d bytes and takes %d; its limit is %d", cache.Size(), onDisk(), limit)
	}
	check(t, cache.Close())

	cache = openCache(t, dir, limit/4)
	if onDisk() > limit/4 {
		t.Errorf("%d bytes stay under a lower limit", onDisk())
	}
	files = store.NewFiles(ctx, s, cache)
	files.Forget(fileName(1))
	if files.Forget(fileName(2)); onDisk() > 0 {
		t.Errorf("%d bytes of forgotten files stay", onDisk())
	}
	must(os.Stat(foreign))(t)
}

func TestFilesAreStoredWithoutTheLocalDisk(t *testing.T) {
	ctx, dir, s := t.Context(), t.TempDir(), store.New(&memstore.Objects{}, "test://", patient)
	files := store.NewFiles(ctx, s, openCache(t, dir, 8<<20))
	data := randomBytes(4<<20 + 5)
	midway := must(files.Create(fileName(1)))(t)
	must(midway.Write(data[:2<<20+1]))(t)
	check(t, store.FillSpool(midway))
	must(midway.Write(data[2<<20+1:]))(t)
	check(t, midway.Finish())

	check(t, os.RemoveAll(dir))
	writeFile(t, files, fileName(2), data)
	for _, name := range []string{fileName(1), fileName(2)} {
		if !bytes.Equal(must(s.Get(ctx, "files/"+name))(t), data) {
			t.Errorf("%s differs", name)
		}
		compareReads(t, files.Open(name), data, 20)
	}
}

func TestCallsGiveUpInTime(t *testing.T) {
	type behavior func(attempt int64, hang func()) error
	for name, c := range map[string]struct {
		behavior    behavior
		succeeds    bool
		least, most time.Duration
	}{
		"hangs":             {func(_ int64, hang func()) error { hang(); return nil }, false, 5 * time.Second, 6 * time.Second},
		"fails":             {func(int64, func()) error { return errInjected }, false, 5 * time.Second, 6 * time.Second},
		"forbids":           {func(int64, func()) error { return fs.ErrPermission }, false, 0, 0},
		"is slow":           {func(int64, func()) error { time.Sleep(3 * time.Second); return nil }, true, 3 * time.Second, 6 * time.Second},
		"fails for a while": {func(n int64, _ func()) error { return []error{errInjected, nil}[min(n/8, 1)] }, true, 0, 2 * time.Second},
		"hangs once": {func(n int64, hang func()) error {
			if n == 1 {
				hang()
			}
			return nil
		}, true, 2 * time.Second, 3 * time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				backend := &faulty{Backend: &memstore.Objects{}}
				var attempts atomic.Int64
				backend.onPut(func(string, func() error) error { return c.behavior(attempts.Add(1), func() { <-t.Context().Done() }) })
				s, start := store.New(backend, "test://", store.Options{}), time.Now()
				err := s.Put(t.Context(), "key", nil)
				if took := time.Since(start); (err == nil) != c.succeeds || took < c.least || took > c.most || s.Requests().Puts != attempts.Load() {
					t.Errorf("got %v after %v, with %d of %d attempts counted", err, took, s.Requests().Puts, attempts.Load())
				}
			})
		})
	}
}

func TestLogIsFoundAndReadWhole(t *testing.T) {
	ctx, s := t.Context(), store.New(&memstore.Objects{}, "test://", patient)
	var fence error
	log := store.NewLog(ctx, s, 9, func(context.Context) error { return fence })
	var written []string
	const segments = 70
	for n := range uint64(segments) {
		for from := range n + 1 {
			if end := must(store.LogEnd(ctx, s, 9, from))(t); end != n {
				t.Fatalf("from %d, the end of %d segments is %d", from, n, end)
			}
		}
		written = append(written, fmt.Sprint("first of ", n), strings.Repeat("x", int(n*n)))
		if n == segments-1 {
			fence = errFenced
		}
		wantError(t, log.Append([][]byte{[]byte(written[2*n]), []byte(written[2*n+1])}), fence)
	}
	fence = nil
	wantError(t, log.Append([][]byte{{1}}), errFenced)
	read := func(from, end uint64) (got []string, err error) {
		err = store.ReadLog(ctx, s, 9, from, end)(func(payload []byte) error { got = append(got, string(payload)); return nil })
		return got, err
	}
	if got := must(read(3, segments))(t); !slices.Equal(got, written[6:]) {
		t.Errorf("read %.12q", got)
	}
	_, err := read(3, segments+1)
	wantError(t, err, lsm.ErrCorrupt)

	const key = "log/0000000000000009/0000000000000002"
	intact := must(s.Get(ctx, key))(t)
	if want := "SteleSeg\x0afirst of 2\x04xxxx\x02\x00\x00\x00"; string(intact[:len(intact)-4]) != want {
		t.Errorf("the segment is %q, want %q and a checksum", intact, want)
	}
	damaged := [][]byte{must(s.Get(ctx, key[:len(key)-1]+"1"))(t)}
	for i := range intact {
		flipped := slices.Clone(intact)
		flipped[i] ^= 4
		damaged = append(damaged, flipped, intact[:i])
	}
	for _, data := range damaged {
		check(t, s.Put(ctx, key, data))
		_, err := read(2, 3)
		wantError(t, err, lsm.ErrCorrupt)
	}
}

// FuzzTakeover attaches whatever passes for a manifest, with whatever passes for a segment.
func FuzzTakeover(f *testing.F) {
	groups := []*manifest.Group{{Name: "a", Log: 9, Version: 5, Trees: []*manifest.Tree{{ID: 3, Name: "a/x", Kind: "test"}}}}
	f.Add(must(manifest.EncodeGroups(groups))(f), []byte("\x0e\x09\x00\x00\x00\x00\x00\x00\x00\x01\x03\x01\x01kv"))
	f.Fuzz(func(t *testing.T, encoded, segment []byte) {
		groups, err := manifest.ParseGroups("fuzz", encoded)
		if err != nil {
			return
		}
		files := store.NewFiles(t.Context(), store.New(&memstore.Objects{}, "test://", patient), nil)
		db := must(lsm.OpenShared(lsm.Shared{Incarnation: 1, Files: files, Commit: func(*manifest.GroupEdit) error { return nil }},
			lsm.Options{Kinds: kinds, CacheSize: 1 << 20, MemtableSize: 1 << 20, InlineMaintenance: true}))(t)
		err = db.Attach(groups, &lsm.Tail{Incarnation: 9, Read: func(visit func([]byte) error) error { return store.ReadSegment("fuzz", segment, visit) }})
		if err != nil && len(db.Trees()) > 0 {
			t.Errorf("trees stay after %v", err)
		}
		check(t, db.Close())
	})
}
