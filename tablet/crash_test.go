package tablet_test

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/stele/stele/internal/vfs/simdisk"
)

// crashScript returns calls that each change the store in one atomic step.
func crashScript(seed uint64) []func(*world) error {
	random := rand.New(rand.NewPCG(seed, 0))
	var script []func(*world) error
	add := func(step func(*world) (any, error)) {
		script = append(script, func(w *world) error { _, err := step(w); return err })
	}
	write := func(name string, calls int) {
		for range calls {
			var entries strings.Builder
			for range 10 {
				fmt.Fprintf(&entries, `entries {row_key: "%c%03d" mutations {set_cell {family_name: "f" value: "%x%x%x"}}}`,
					'a'+random.IntN(26), random.IntN(1000), random.Uint64(), random.Uint64(), random.Uint64())
			}
			add(func(w *world) (any, error) {
				return try(w, unary(w.MutateRows), `table_name: "$I/tables/%s" %s`, name, entries.String())
			})
		}
	}
	add(func(w *world) (any, error) {
		return try(w, w.CreateTable, `parent: "$I" table_id: "t" table {column_families {key: "f"}} initial_splits {key: "m"}`)
	})
	write("t", 10)
	add(func(w *world) (any, error) {
		return try(w, w.CreateBackup, `parent: "$C" backup_id: "b" backup {source_table: "$T" expire_time {%s}}`, w.in(day))
	})
	write("t", 2)
	add(func(w *world) (any, error) { return try(w, w.DropRowRange, `name: "$T" row_key_prefix: "m"`) })
	add(func(w *world) (any, error) {
		return try(w, w.CopyBackup, `parent: "$C" backup_id: "c" source_backup: "$C/backups/b" expire_time {%s}`, w.in(day))
	})
	add(func(w *world) (any, error) {
		return try(w, w.ModifyColumnFamilies, `name: "$T" modifications {id: "f" drop: true} modifications {id: "g" create {}}`)
	})
	add(func(w *world) (any, error) { return try(w, w.DeleteTable, `name: "$T"`) })
	add(func(w *world) (any, error) { return try(w, w.DeleteBackup, `name: "$C/backups/b"`) })
	add(func(w *world) (any, error) {
		return try(w, w.RestoreTable, `parent: "$I" table_id: "r" backup: "$C/backups/c"`)
	})
	write("r", 3)
	return script
}

// dump prints every table and backup, the latter by restoring it. It checks
// that each of the engine's trees is a tablet of one of them.
func (w *world) dump() string {
	w.t.Helper()
	var out strings.Builder
	trees := 1 // the catalog
	dumpTable := func(name string) {
		families := call(w, w.GetTable, `name: %q`, name).GetColumnFamilies()
		fmt.Fprintln(&out, name, families["f"] != nil, families["g"] != nil, call(w, w.cells, `table_name: %q`, name))
		trees += w.tablets(name)
	}
	for _, t := range call(w, w.ListTables, `parent: "$I"`).GetTables() {
		dumpTable(t.GetName())
	}
	for _, b := range call(w, w.ListBackups, `parent: "$C" order_by: "name"`).GetBackups() {
		fmt.Fprintln(&out, b.GetName())
		call(w, w.RestoreTable, `parent: "$I" table_id: "dump" backup: %q`, b.GetName())
		dumpTable(instance + "/tables/dump")
		call(w, w.DeleteTable, `name: "$I/tables/dump"`)
	}
	if got := len(w.db.Trees()); got != trees {
		w.t.Errorf("the engine has %d trees, and the store accounts for %d", got, trees)
	}
	return out.String()
}

// A store that opens has no gap or overlap between tablets, and a row in the
// wrong tablet would be missing from the dump.
func TestPowerCutAtEveryStep(t *testing.T) {
	eachSeed(t, 1, func(t *testing.T, seed uint64) {
		script := crashScript(seed)
		reference := newWorld(t, tiny)
		states := []string{reference.dump()}
		for _, step := range script {
			reference.check(step(reference))
			states = append(states, reference.dump())
		}
		if n := reference.tablets(instance + "/tables/r"); n < 4 {
			t.Fatalf("the script made only %d tablets", n)
		}

		type image struct {
			disk *simdisk.Disk
			done int // calls acknowledged
		}
		var images []image
		w, done := newWorld(t, tiny), 0
		w.disk.SetHook(func(op simdisk.Op) error {
			if op.Class != simdisk.Read {
				images = append(images, image{w.disk.CrashImage(seed<<32 + uint64(len(images))), done})
			}
			return nil
		})
		for ; done < len(script); done++ {
			w.check(script[done](w))
		}
		w.disk.SetHook(nil)

		for i, image := range images {
			after := newWorld(t, tiny, func(w *world) { w.disk = image.disk })
			if got := after.dump(); got != states[image.done] && got != states[image.done+1] || t.Failed() {
				t.Fatalf("cut at step %d, in call %d:\n got %s\nwant %s\n  or %s", i, image.done, got, states[image.done], states[image.done+1])
			}
			after.check(after.close())
		}
		t.Logf("checked %d power cuts", len(images))
	})
}

func TestFailedSyncIsNotRetriedWhereThatCountsTwice(t *testing.T) {
	w := newWorld(t)
	w.createTable("")
	w.disk.Inject(simdisk.Fault{Class: simdisk.Sync, N: 1})
	add := fmt.Sprintf(wholeTable+`row_key: "r" mutations {%v}`, addToCell("sum", "n", 0, 1))
	fails(w, codes.Unknown, w.MutateRow, "%s", add)
	fails(w, codes.Unavailable, w.MutateRow, `%s idempotency {token: "12345678"}`, add)
	_, err := try(w, w.CreateTable, `parent: "$I" table_id: "u"`)
	if status.Code(err) != codes.Unavailable {
		t.Errorf("CreateTable after a failed sync: %v", err)
	}
	w.cutPower()
	w.mutate("s", setCell("f", "q", 0, nil))
}
