package main

import (
	"bytes"
	"encoding/binary"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/stele/stele/bench/engine/store"
)

const (
	// indexedShare of the bytes that are stored is also indexed.
	indexedShare = 4
	searchHits   = 20
)

var wordPattern = regexp.MustCompile(`[A-Za-z_]\w{2,40}`)

type document struct{ name, text []byte }

// posting says where a word first stands in a document.
type posting struct {
	word             string
	document, offset uint32
}

func (p posting) key(dst []byte) []byte {
	return binary.BigEndian.AppendUint32(append(append(append(dst[:0], "word/"...), p.word...), 0), p.document)
}

// readGoSource returns up to size bytes of the Go and assembly files of the installed Go, in no order.
func readGoSource(size int) (documents []document, err error) {
	root, err := exec.Command("go", "env", "GOROOT").Output()
	if err != nil {
		return nil, err
	}
	source := os.DirFS(filepath.Join(strings.TrimSpace(string(root)), "src"))
	var names []string
	err = fs.WalkDir(source, ".", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() && (filepath.Ext(name) == ".go" || filepath.Ext(name) == ".s") {
			names = append(names, name)
		}
		return err
	})
	for i := 0; i < len(names) && size > 0 && err == nil; i++ {
		d := document{name: []byte("file/" + names[shuffled(i, len(names))])}
		if d.text, err = fs.ReadFile(source, string(d.name[len("file/"):])); len(d.text) > 0 {
			documents, size = append(documents, d), size-len(d.text)
		}
	}
	return documents, err
}

// runText stores real files by name, and then an index of their words.
func runText(r *runner) error {
	documents, err := readGoSource(r.count(1))
	if err != nil {
		return err
	}
	var postings []posting
	byWord := map[string][]posting{}
	for i, d := range documents[:len(documents)/indexedShare+1] {
		for _, at := range wordPattern.FindAllIndex(d.text, -1) {
			if known := byWord[string(d.text[at[0]:at[1]])]; len(known) == 0 || known[len(known)-1].document != uint32(i) {
				p := posting{string(d.text[at[0]:at[1]]), uint32(i), uint32(at[0])}
				postings, byWord[p.word] = append(postings, p), append(known, p)
			}
		}
	}
	err = r.timeWrites("store", func(s store.Store) (_ int, err error) {
		for i := 0; i < len(documents) && err == nil; i++ {
			err = s.Put(documents[i].name, documents[i].text)
		}
		return len(documents), err
	})
	if err != nil {
		return err
	}
	err = r.timeWrites("index", func(s store.Store) (int, error) {
		b := batcher{store: s}
		var key, value []byte
		for _, p := range postings {
			key, value = p.key(key), binary.AppendUvarint(value[:0], uint64(p.offset))
			b.put(key, value)
		}
		return b.flush()
	})
	if err != nil {
		return err
	}
	return r.timeRows(store.Options{Reading: true},
		timedRow{"fetch", readers, func(c *caller) (int, error) {
			d := documents[c.pick(len(documents))]
			return 1, c.expect(d.name, d.text)
		}},
		timedRow{"search", readers, func(c *caller) (int, error) {
			hits := byWord[postings[c.pick(len(postings))].word]
			return 1, expectEntries(c.store.Scan, posting{word: hits[0].word}.key(c.key), min(len(hits), searchHits), func(n int, key, value []byte) bool {
				offset, _ := binary.Uvarint(value)
				return offset == uint64(hits[n].offset) && bytes.Equal(key, hits[n].key(c.value))
			})
		}})
}
