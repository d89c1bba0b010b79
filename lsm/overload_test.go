package lsm_test

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"runtime/debug"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stele/stele/internal/seeded"
	"github.com/stele/stele/internal/storetest"
	"github.com/stele/stele/internal/vfs"
	"github.com/stele/stele/lsm"
)

var soakTime = flag.Duration("lsm.soak", 0, "keep up the overload for this long, and run the tests that need much memory")

// maxRuns is where writers stop, and the two flushes that may be under way.
const maxRuns = 32 + 2

// A key recurs only in a later run, so only compactions call the merge function.
// Blocking it lets their debt grow.
func TestWritersWaitForCompactionAndCanBeCancelled(t *testing.T) {
	unblock := make(chan struct{})
	newerWins := lsm.Behavior{Merge: func(dst, _, _, newer []byte) ([]byte, error) {
		<-unblock
		return append(dst, newer...), nil
	}}
	s := newSimStore(t, func(o *lsm.Options) {
		o.InlineMaintenance, o.MemtableSize = false, 16<<10
		o.Kinds["blocked"] = func([]byte) (lsm.Behavior, error) { return newerWins, nil }
	})
	release := sync.OnceFunc(func() { close(unblock) })
	defer release()
	s.Add(lsm.TreeSpec{Name: "t", Kind: "blocked"})
	for n := 0; ; n++ {
		key, value := fmt.Sprint(n%250), storetest.Text(fmt.Sprint(n), 90)
		ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
		b := s.NewBatch()
		b.MergeIn(s.Named("t"), []byte(key), []byte(value))
		_, err := b.CommitWith(ctx, lsm.Unsynced)
		cancel()
		m := s.Metrics()
		if m.MaxRuns > maxRuns || m.MemtableBytes > 2*s.opts.MemtableSize || n > 50_000 {
			t.Fatalf("%+v", m)
		} else if err == nil {
			s.Want["t"][key] = value
		} else if wantError(t, "a stalled commit", err, context.DeadlineExceeded); m.MaxRuns >= 32 {
			break
		}
	}
	release()
	s.Put("t", "after", "the stall")
	s.Settle()
	if s.Verify(); s.Metrics().MaxRuns > 12 || s.Metrics().Stalled == 0 {
		t.Errorf("after draining: %+v", s.Metrics())
	}
}

// slowDisk is the real disk, with a pause in each write of a table or of large values.
type slowDisk struct{ vfs.OS }

type slowFile struct{ vfs.File }

func (d slowDisk) Create(path string, access vfs.Access) (vfs.File, error) {
	file, err := d.OS.Create(path, access)
	if err == nil && (strings.HasSuffix(path, ".table") || strings.HasSuffix(path, ".values")) {
		file = slowFile{file}
	}
	return file, err
}

func (f slowFile) WriteAt(p []byte, offset int64) (int, error) {
	time.Sleep(time.Duration(len(p)) * time.Second / (32 << 20))
	return f.File.WriteAt(p, offset)
}

// gauge is a quantity that must stay under a limit.
type gauge struct {
	name        string
	limit, peak int64
	read        func(*lsm.Metrics) int64
}

// anonymousMemory returns the resident memory that no file backs, heap or not.
func anonymousMemory() (bytes int64) {
	status, _ := os.ReadFile("/proc/self/status") // without it, this gauge stays at zero
	_, field, _ := strings.Cut(string(status), "RssAnon:")
	_, _ = fmt.Sscan(field, &bytes)
	return bytes << 10
}

func openDescriptors() int64 {
	entries, _ := os.ReadDir("/dev/fd")
	return int64(len(entries))
}

func directorySize(dir string) (size int64) {
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil { // or it has just been deleted
			size += info.Size()
		}
	}
	return size
}

const (
	soakTrees, soakKeys = 4, 50_000
	soakValueSize       = 100
	soakLargeSize       = 2000 // of one value in sixteen
	soakLiveBytes       = soakTrees * soakKeys * (soakValueSize + soakLargeSize/16)
)

func overload(ctx context.Context, db *lsm.DB, rng *rand.Rand) error {
	trees, noise := db.Trees(), seeded.Bytes(rng, 1<<20)
	for ctx.Err() == nil {
		b, tree := db.NewBatch(), seeded.Pick(rng, trees...)
		for range 100 {
			switch key, value := rng.IntN(soakKeys), noise[rng.IntN(len(noise)-soakLargeSize):]; rng.IntN(256) {
			case 0:
				b.DeleteRangeIn(tree, queueKey(key), queueKey(key+5))
			case 1, 2, 3, 4, 5, 6, 7, 8:
				b.DeleteIn(tree, queueKey(key))
			default:
				b.SetIn(tree, queueKey(key), value[:cmp.Or(min(key%16, 1)*soakValueSize, soakLargeSize)])
			}
		}
		if err := b.Commit(); err != nil {
			return err
		}
		it := tree.NewIter(lsm.IterOptions{})
		if it.SeekGE(queueKey(rng.IntN(soakKeys))) {
			it.Value()
		}
		if err := it.Close(); err != nil {
			return err
		}
	}
	return nil
}

func TestOverloadStaysBounded(t *testing.T) {
	const writers, mebibyte = 16, 1 << 20
	dir := t.TempDir()
	debug.FreeOSMemory()
	memory, descriptors := anonymousMemory(), openDescriptors()
	opts := lsm.Options{FS: slowDisk{}, NoSync: true, MemtableSize: 4 * mebibyte, CacheSize: 16 * mebibyte, MaxOpenFiles: 64}
	gauges := []*gauge{
		{name: "memory", limit: 256 * mebibyte, read: func(*lsm.Metrics) int64 { return anonymousMemory() - memory }},
		{name: "open files", limit: int64(opts.MaxOpenFiles) + 32, read: func(*lsm.Metrics) int64 { return openDescriptors() - descriptors }},
		{name: "runs", limit: maxRuns, read: func(m *lsm.Metrics) int64 { return int64(m.MaxRuns) }},
		{name: "manifest", limit: 2 * mebibyte, read: func(m *lsm.Metrics) int64 { return m.ManifestBytes }},
		{name: "log", limit: 4 * opts.MemtableSize, read: func(m *lsm.Metrics) int64 { return m.LogBytes }},
		{name: "disk", limit: 8 * soakLiveBytes, read: func(*lsm.Metrics) int64 { return directorySize(dir) }},
	}
	s := storetest.Create(t, dir, opts)
	for i := range soakTrees {
		s.Add(lsm.TreeSpec{Name: fmt.Sprint(i)})
	}
	ctx, stop := context.WithTimeout(t.Context(), cmp.Or(*soakTime, 2*time.Second))
	defer stop()
	errs := make([]error, writers)
	var running sync.WaitGroup
	for i := range writers {
		running.Go(func() { errs[i] = overload(ctx, s.DB, rand.New(rand.NewPCG(uint64(i), 0))) })
	}
	for ; ctx.Err() == nil; time.Sleep(20 * time.Millisecond) {
		m := s.Metrics()
		for _, g := range gauges {
			if g.peak = max(g.peak, g.read(&m)); g.peak > g.limit {
				t.Errorf("%s reached %d: %+v", g.name, g.peak, m)
				stop()
			}
		}
	}
	running.Wait()
	s.Must(errors.Join(errs...))
	s.Settle()
	for _, g := range gauges {
		t.Logf("%s: at most %d, of %d allowed", g.name, g.peak, g.limit)
	}
	m := s.Metrics()
	t.Logf("%d MiB flushed, %d MiB compacted; writers waited %v in all", m.FlushedBytes/mebibyte, m.CompactedBytes/mebibyte, m.Stalled)
	if m.MaxRuns > 12 || m.Failures > 0 || m.TableBytes+m.ValueBytes > 3*soakLiveBytes || *soakTime > 0 && m.Stalled < *soakTime {
		t.Errorf("it did not drain, or was no overload: %+v", m)
	}
	s.Must(s.Close())
	checkFiles(t, vfs.OS{}, dir)
}
