package cluster

import (
	"maps"
	"strings"
	"syscall"
	"testing"

	"github.com/stele/stele/e2e/internal/harness"
)

const (
	filesFolder = "files/"
	logFolder   = "log/"

	// bulkBytes dwarfs all that a load of small rows writes.
	bulkRow    = 64 << 10
	bulkWrites = 64
	bulkBytes  = bulkRow * bulkWrites * 6
)

// tally counts the objects whose names start with prefix.
func tally(objects map[string]int64, prefix string) (count int, bytes int64) {
	for name, size := range objects {
		if strings.HasPrefix(name, prefix) {
			count, bytes = count+1, bytes+size
		}
	}
	return count, bytes
}

// fill makes a table of bulkBytes, and replaces the servers, which moves it from their logs into files.
func (c *cluster) fill(table string) *heap {
	bulk, old := &heap{table: table, size: bulkRow}, c.servers
	harness.CreateTable(c.t, old[0].conn, table, tablets[1:]...)
	for range bulkWrites {
		must(c.t, bulk.write(c.t.Context(), old[0].client))
	}
	for _, s := range old {
		c.start()
		c.stop(s, syscall.SIGTERM)
	}
	if _, stored := tally(c.store.objects(), filesFolder); stored < bulkBytes {
		c.t.Fatalf("the store's files have %d bytes, want %d", stored, bulkBytes)
	}
	return bulk
}

func TestANewServerTakesItsShareAndCopiesNothing(t *testing.T) {
	t.Parallel()
	c := newCluster(t, inBucket).grow(2)
	bulk := c.fill("bulk")
	before := c.underLoad(1).store.objects()
	c.undisturbed(c.servers, func() {
		c.start()
		c.awaitBalance()
	})
	added := c.store.objects()
	maps.DeleteFunc(added, func(name string, size int64) bool { return before[name] == size })
	oldCount, oldBytes := tally(before, filesFolder)
	count, bytes := tally(added, filesFolder)
	newcomer := c.servers[2]
	t.Logf("%v groups moved; %d files of %d bytes were added to %d of %d", newcomer.metric("stele_cluster_groups"), count, bytes, oldCount, oldBytes)
	// A move flushes what the load has just written. A copy of one tablet would be a sixth.
	if bytes > bulkBytes/20 {
		t.Error("data was copied")
	}
	must(t, bulk.check(t.Context(), newcomer.client))
	if read := newcomer.metric("stele_store_read_bytes_total"); read < float64(bulkBytes/len(tablets)) {
		t.Errorf("the new server read %v bytes of the store, so it has no tablet of the large table", read)
	}
	must(t, c.finish())
}

func TestTheObjectsOfADroppedTableGo(t *testing.T) {
	t.Parallel()
	c := newCluster(t, inBucket, "--gc-grace", "2s").grow(2)
	kept := c.fill("kept")
	c.fill("dropped")
	must(t, c.servers[0].admin.DeleteTable(t.Context(), "dropped"))
	awaitBytes := func(most int64) {
		t.Helper()
		c.await("the store to shrink", func() bool {
			_, stored := tally(c.store.objects(), "")
			return stored <= most
		})
	}
	awaitBytes(bulkBytes + bulkBytes/20)
	// A new server has nothing in its cache that could hide a missing file.
	old := c.servers
	c.start()
	for _, s := range old {
		c.stop(s, syscall.SIGTERM)
	}
	must(t, kept.check(t.Context(), c.servers[0].client))
	must(t, c.servers[0].admin.DeleteTable(t.Context(), "kept"))
	awaitBytes(bulkRow / 2)
}

func TestTheLogHasAStoreOfItsOwn(t *testing.T) {
	t.Parallel()
	logs := inFolder(t)
	c := newCluster(t, inBucket, "--log-store", logs.url).grow(3).underLoad(1)
	killOne(c, "SIGKILL")
	must(t, c.finish())
	for folder, want := range map[string][2]store{logFolder: {logs, c.store}, filesFolder: {c.store, logs}} {
		right, _ := tally(want[0].objects(), folder)
		if wrong, _ := tally(want[1].objects(), folder); right == 0 || wrong > 0 {
			t.Errorf("%s has %d objects in %s and %d in %s", folder, right, want[0].url, wrong, want[1].url)
		}
	}
}
