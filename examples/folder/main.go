// Command folder loads every file of a folder into a new table, reads the table
// back and compares. It uses Google's Bigtable client and nothing of Stele's.
//
//	stele serve &
//	BIGTABLE_EMULATOR_HOST=127.0.0.1:8086 go run ./examples/folder "$(go env GOROOT)/src"
//
// In emulator mode the client takes no row above 4 MiB, so a file is cut into
// parts, one to a row. The key "net/http/server.go/000000" is the first part of
// that file; no other file's path can begin that way.
package main

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"io/fs"
	"log"
	"os"
	"path/filepath"
	"time"

	"cloud.google.com/go/bigtable"
)

const (
	family   = "file"
	column   = "content"
	partSize = 1 << 20
	// A batch is sent when it reaches either of these.
	batchBytes = 4 << 20
	batchRows  = 1000
)

func main() {
	log.SetFlags(0)
	project, instance := flag.String("project", "p", "project"), flag.String("instance", "i", "instance")
	table := flag.String("table", "files", "the table to create")
	flag.Parse()
	if flag.NArg() != 1 || os.Getenv("BIGTABLE_EMULATOR_HOST") == "" {
		log.Fatal("usage: BIGTABLE_EMULATOR_HOST=HOST:PORT folder [-project P] [-instance I] [-table T] FOLDER")
	}
	if err := run(context.Background(), *project, *instance, *table, flag.Arg(0)); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, project, instance, name, folder string) (err error) {
	if folder, err = filepath.EvalSymlinks(folder); err != nil {
		return err
	}
	if err := createTable(ctx, project, instance, name); err != nil {
		return err
	}
	client, err := bigtable.NewClient(ctx, project, instance)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, client.Close()) }()
	table := client.Open(name)

	start := time.Now()
	loader := loader{table: table, parts: map[string]part{}}
	if err := loader.loadFolder(ctx, folder); err != nil {
		return err
	}
	fmt.Printf("loaded %d files, %d bytes, in %.1f s\n", loader.files, loader.bytes, time.Since(start).Seconds())

	start = time.Now()
	if err := compare(ctx, table, loader.parts); err != nil {
		return err
	}
	fmt.Printf("read %d rows back identical in %.1f s\n", len(loader.parts), time.Since(start).Seconds())
	return nil
}

func createTable(ctx context.Context, project, instance, name string) error {
	admin, err := bigtable.NewAdminClient(ctx, project, instance)
	if err != nil {
		return err
	}
	// Without a deadline the client would wait for ever for a server that is not there.
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	conf := &bigtable.TableConf{TableID: name, ColumnFamilies: map[string]bigtable.Family{family: {}}}
	return errors.Join(admin.CreateTableFromConf(ctx, conf), admin.Close())
}

// part is the place in a file that a row holds.
type part struct {
	path   string
	offset int64
}

// read returns less than partSize only at the end of the file.
func (p part) read() ([]byte, error) {
	file, err := os.Open(p.path)
	if err != nil {
		return nil, err
	}
	content, err := io.ReadAll(io.NewSectionReader(file, p.offset, partSize))
	return content, errors.Join(err, file.Close())
}

type loader struct {
	table        *bigtable.Table
	parts        map[string]part // by row key
	files, bytes int

	keys      []string
	mutations []*bigtable.Mutation
	pending   int
}

func (l *loader) loadFolder(ctx context.Context, folder string) error {
	err := filepath.WalkDir(folder, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.Type().IsRegular() {
			return err
		}
		name, err := filepath.Rel(folder, path)
		if err != nil {
			return err
		}
		return l.loadFile(ctx, path, filepath.ToSlash(name))
	})
	if err != nil {
		return err
	}
	return l.flush(ctx)
}

func (l *loader) loadFile(ctx context.Context, path, name string) error {
	l.files++
	for number := int64(0); ; number++ {
		key, part := fmt.Sprintf("%s/%06d", name, number), part{path, number * partSize}
		content, err := part.read()
		if err != nil {
			return err
		}
		mutation := bigtable.NewMutation()
		mutation.Set(family, column, bigtable.Now(), content)
		l.parts[key], l.keys, l.mutations = part, append(l.keys, key), append(l.mutations, mutation)
		l.bytes += len(content)
		if l.pending += len(content); l.pending >= batchBytes || len(l.keys) == batchRows {
			if err := l.flush(ctx); err != nil {
				return err
			}
		}
		if len(content) < partSize {
			return nil
		}
	}
}

func (l *loader) flush(ctx context.Context) error {
	if len(l.keys) == 0 {
		return nil
	}
	failures, err := l.table.ApplyBulk(ctx, l.keys, l.mutations)
	l.keys, l.mutations, l.pending = nil, nil, 0
	return cmp.Or(err, errors.Join(failures...))
}

// compare checks that the table holds exactly the parts, as they are on disk.
func compare(ctx context.Context, table *bigtable.Table, parts map[string]part) error {
	var mismatch error
	rows := 0
	err := table.ReadRows(ctx, bigtable.InfiniteRange(""), func(row bigtable.Row) bool {
		rows++
		mismatch = compareRow(row, parts)
		return mismatch == nil
	})
	if err := cmp.Or(err, mismatch); err != nil {
		return err
	}
	if rows != len(parts) {
		return fmt.Errorf("read %d rows, but wrote %d", rows, len(parts))
	}
	return nil
}

func compareRow(row bigtable.Row, parts map[string]part) error {
	part, written := parts[row.Key()]
	if !written {
		return fmt.Errorf("row %q was never written", row.Key())
	}
	content, err := part.read()
	if err != nil {
		return err
	}
	if cells := row[family]; len(cells) != 1 || !bytes.Equal(cells[0].Value, content) {
		return fmt.Errorf("row %q differs from %s", row.Key(), part.path)
	}
	return nil
}
