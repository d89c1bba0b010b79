package datastore

import (
	"context"
	"encoding/binary"

	pb "cloud.google.com/go/datastore/apiv1/datastorepb"
	"golang.org/x/sync/errgroup"

	"github.com/stele/stele/datastore/internal/codec"
	"github.com/stele/stele/datastore/internal/entity"
	"github.com/stele/stele/datastore/internal/index"
	"github.com/stele/stele/internal/refuse"
)

const (
	// importRow is followed by an ImportJob's Source, and holds an importMark.
	importRow = systemRows + "m"
	// unfinishedRow is followed by an ImportJob's Origin, and holds its Source until it has finished.
	unfinishedRow = systemRows + "u"
	// importCounters is the upper half of the id counters, which the sequence
	// would take centuries to reach. An import's own ids are a stretch of it.
	importCounters = counter(1) << (counterBits - 1)
	maxImportSize  = 1 << 40
	// importBatches are being filled, waiting or being committed.
	importBatches = 4
)

// ImportJob describes a series of entities, which is the same whenever it is read.
type ImportJob struct {
	Database Database
	// Source is a hash of the input. It decides the ids of entities that have none.
	Source [32]byte
	// Reading is a hash of how the input is read. An import resumes only if both agree.
	Reading [32]byte
	// Origin is a hash of where input that lacks keys comes from, or zero. Other
	// input from there is refused until this has finished, as it would repeat records.
	Origin   [32]byte
	Entities int64
	// Restart begins at the first entity, and lets any stored entity be replaced.
	Restart bool
}

// ID returns the id of the job's n'th entity, from 0, if that has none of its own.
func (j *ImportJob) ID(n int64) int64 {
	first := counter(binary.BigEndian.Uint64(j.Source[:])) % (importCounters - maxImportSize)
	return (importCounters + first + counter(n)).id()
}

// ImportResult counts the entities of an import.
type ImportResult struct {
	// Resumed were written by an earlier run, and Imported by this one.
	Resumed  int64 `json:"resumed"`
	Imported int64 `json:"imported"`
	// Replaced are those of Imported whose key was stored already, or came earlier in the input.
	Replaced int64 `json:"replaced"`
}

// importMark is how far an import has come. It commits with the entities that it covers.
type importMark struct {
	// Reached is the furthest Position of any run.
	Position, Reached int64
	Reading           [32]byte
}

// Import upserts many entities, in commits of its own choosing. It calls fill
// once, to add the job's entities from the skip'th on; add keeps nothing of an
// entity. Package transfer reads files for it.
func (s *Store) Import(ctx context.Context, job ImportJob, fill func(skip int64, add func(*pb.Entity) error) error) (ImportResult, error) {
	w, err := s.beginImport(ctx, job)
	if err != nil {
		return ImportResult{}, toStatus(err)
	}
	group, ctx := errgroup.WithContext(ctx)
	b := batcher{
		ctx: ctx, d: w.d, job: &job, next: w.mark.Position, encoder: entity.Encoder{Database: w.d.name},
		full: make(chan *importBatch, importBatches), empty: make(chan *importBatch, importBatches),
	}
	for range importBatches {
		b.empty <- &importBatch{}
	}
	group.Go(func() error {
		for batch := range b.full {
			if err := w.write(ctx, batch); err != nil {
				return toStatus(err)
			}
			b.empty <- batch
		}
		return nil
	})
	err = fill(b.next, b.add)
	if err == nil && b.batch != nil {
		b.send()
	}
	close(b.full)
	if writeErr := group.Wait(); writeErr != nil {
		return w.result, writeErr
	}
	return w.result, err
}

func (s *Store) beginImport(ctx context.Context, job ImportJob) (w *importWriter, err error) {
	if job.Entities < 0 || job.Entities > maxImportSize {
		return nil, refuse.Invalid("an import has at most %d entities", int64(maxImportSize))
	}
	w = &importWriter{job: job, markKey: append([]byte(importRow), job.Source[:]...)}
	if w.d, err = s.findOrCreate(ctx, entity.Database(job.Database)); err != nil {
		return nil, err
	}
	if job.Origin != [32]byte{} {
		w.unfinishedKey = append([]byte(unfinishedRow), job.Origin[:]...)
		if earlier, found, err := w.d.get(nil, nil, w.unfinishedKey); err != nil {
			return nil, err
		} else if found && !job.Restart && string(earlier) != string(job.Source[:]) {
			return nil, refuse.Precondition("an import of this file was cut short, and the file has changed since. Its records have no keys, so those " +
				"already written would be added again: finish with the file as it was, or delete them and give --restart")
		}
	}
	stored, found, err := w.d.get(nil, nil, w.markKey)
	if _, decodeErr := binary.Decode(stored, binary.BigEndian, &w.mark); found && decodeErr != nil {
		return nil, w.d.damaged("an import's position")
	}
	if job.Restart || w.mark.Reading != job.Reading || w.mark.Position >= job.Entities {
		w.mark.Position, w.mark.Reading = 0, job.Reading
	}
	if job.Restart {
		w.mark.Reached = job.Entities
	}
	w.result.Resumed = w.mark.Position
	return w, err
}

// batcher encodes entities while earlier ones are being committed.
type batcher struct {
	ctx         context.Context
	d           *database
	job         *ImportJob
	next        int64
	encoder     entity.Encoder
	rows        index.Rows
	batch       *importBatch
	full, empty chan *importBatch
}

func (b *batcher) add(e *pb.Entity) (err error) {
	if b.batch == nil {
		select {
		case b.batch = <-b.empty:
			b.batch.reset(b.d.catalog.Load())
		case <-b.ctx.Done():
			return toStatus(context.Cause(b.ctx))
		}
	}
	batch, key := b.batch, e.GetKey()
	if err := b.d.name.CheckKey(key, entity.MayBeIncomplete); err != nil {
		return err
	}
	if kindOf(key) == TaskKind {
		return refuse.Invalid("kind %s enqueues tasks, which only a commit can do, not an import", TaskKind)
	}
	if b.next >= b.job.Entities {
		return refuse.Invalid("the import was to have %d entities, and has more", b.job.Entities)
	}
	item := importItem{key: len(batch.text), isKeyless: entity.IsIncomplete(key)}
	if item.isKeyless {
		key = completed(b.d.name, key, b.job.ID(b.next))
	}
	text := codec.AppendKey(batch.text, key)
	item.row = len(text)
	if text, err = b.encoder.AppendRow(text, key, e.Properties); err == nil {
		b.rows.Load(codec.Database(b.d.name), key, e.Properties, batch.catalog.maintained[kindOf(key)])
		err = b.rows.Check()
	}
	if err != nil && !item.isKeyless {
		return inEntity(err, key)
	} else if err != nil {
		return err
	}
	batch.text, item.end, b.next = text, len(text), b.next+1
	if batch.add(item, key, &b.rows); batch.isFull() {
		b.send()
	}
	return nil
}

func (b *batcher) send() {
	b.batch.sort()
	b.full <- b.batch
	b.batch = nil
}
