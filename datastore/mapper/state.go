package mapper

import (
	"bytes"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	pb "cloud.google.com/go/datastore/apiv1/datastorepb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/stele/stele/datastore"
	"github.com/stele/stele/internal/refuse"
)

const (
	// checkpointPrefix, a job's name, a zero byte and a shard's number make the name of a checkpoint.
	checkpointPrefix = "map/"
	maxNameSize      = 200
)

// state is a shard as its checkpoint holds it, in JSON. A job's are made and removed together.
type state struct {
	// ID tells the job from an earlier one of its name.
	ID string
	// Hash is of the whole definition, and Definition its start.
	Hash       []byte
	Definition string
	Estimated  int64
	// The keys that are left lie past After, up to and including Last. Both are encoded, or nil for no bound.
	After, Last []byte
	Counts
	Done bool

	stored []byte
}

// encoded returns the state with stored set.
func (s state) encoded() state {
	s.stored, _ = json.Marshal(s) //nolint:errchkjson // none of its fields can fail
	return s
}

func checkName(name string) error {
	if name == "" || len(name) > maxNameSize || !utf8.ValidString(name) || strings.ContainsFunc(name, unicode.IsControl) {
		return refuse.Invalid("a job's name is 1 to %d bytes of text without control characters, and %.300q is not", maxNameSize, name)
	}
	return nil
}

func jobPrefix(name string) string { return checkpointPrefix + name + "\x00" }

func checkpointName(job string, shard int) string {
	return fmt.Sprintf("%s%02d", jobPrefix(job), shard)
}

func decode(checkpoints []datastore.Checkpoint) ([]state, error) {
	states := make([]state, len(checkpoints))
	for i, c := range checkpoints {
		if states[i].stored = c.Value; json.Unmarshal(c.Value, &states[i]) != nil {
			return nil, status.Errorf(codes.DataLoss, "the checkpoint %q cannot be read", c.Name)
		}
	}
	return states, nil
}

// load returns no states for an unknown job.
func load(ctx context.Context, store *datastore.Store, db datastore.Database, name string) ([]state, error) {
	checkpoints, err := store.Checkpoints(ctx, db, jobPrefix(name))
	if err != nil {
		return nil, err
	}
	return decode(checkpoints)
}

func progressOf(name string, states []state) Progress {
	p := Progress{Name: name, Definition: states[0].Definition, Estimated: states[0].Estimated, Done: true}
	for _, s := range states {
		p.Read, p.Updated, p.Deleted, p.Done = p.Read+s.Read, p.Updated+s.Updated, p.Deleted+s.Deleted, p.Done && s.Done
		p.Enqueued += s.Enqueued
	}
	return p
}

func (s *Spec) hash() ([]byte, error) {
	filter, err := proto.MarshalOptions{Deterministic: true}.Marshal(&pb.Query{Filter: s.Filter})
	hash := sha256.Sum256(fmt.Appendf(nil, "%q %q %q %q", s.Namespace, s.Kind, s.Definition, filter))
	return hash[:], err
}

// findOrRecord sets the job's states.
func (j *Job) findOrRecord(ctx context.Context) error {
	spec := &j.spec
	hash, err := spec.hash()
	for err == nil {
		if j.states, err = load(ctx, j.store, spec.Database, spec.Name); err != nil {
			break
		}
		if len(j.states) == 0 {
			if err = j.record(ctx, hash); status.Code(err) != codes.Aborted {
				break
			}
			err = nil // another run was first
		} else if first := j.states[0]; !bytes.Equal(first.Hash, hash) {
			err = refuse.Exists("job %q began with another change or other entities, as %q: choose a new name, or forget that job", spec.Name, first.Definition)
		} else {
			break
		}
	}
	return err
}

func (j *Job) record(ctx context.Context, hash []byte) error {
	bounds, err := j.split(ctx)
	if err != nil {
		return err
	}
	next := state{ID: rand.Text(), Hash: hash, Definition: fmt.Sprintf("%.300s", j.spec.Definition)}
	if next.Estimated, err = j.count(ctx); err != nil {
		return err
	}
	var step datastore.Step
	for number, last := range append(bounds, nil) {
		next.After, next.Last = next.Last, last
		j.states = append(j.states, next.encoded())
		step.Swaps = append(step.Swaps, datastore.Swap{Name: checkpointName(j.spec.Name, number), To: j.states[number].stored})
	}
	if j.spec.DryRun {
		return nil
	}
	return j.store.CommitStep(ctx, j.spec.Database, &step)
}

// List returns the jobs of a database by name, finished ones too.
func List(ctx context.Context, store *datastore.Store, db datastore.Database) ([]Progress, error) {
	rest, err := store.Checkpoints(ctx, db, checkpointPrefix)
	jobs := []Progress{}
	for err == nil && len(rest) > 0 {
		name, _, _ := strings.Cut(rest[0].Name[len(checkpointPrefix):], "\x00")
		shards := slices.IndexFunc(rest, func(c datastore.Checkpoint) bool { return !strings.HasPrefix(c.Name, jobPrefix(name)) })
		if shards <= 0 {
			shards = len(rest)
		}
		var states []state
		if states, err = decode(rest[:shards]); err == nil {
			jobs, rest = append(jobs, progressOf(name, states)), rest[shards:]
		}
	}
	return jobs, err
}

// Forget removes the record of a job, which frees its name. A run of it stops at its next batch.
func Forget(ctx context.Context, store *datastore.Store, db datastore.Database, name string) error {
	for {
		checkpoints, err := store.Checkpoints(ctx, db, jobPrefix(name))
		if err != nil {
			return err
		}
		if len(checkpoints) == 0 {
			return refuse.NotFound("there is no job %.300q", name)
		}
		var step datastore.Step
		for _, c := range checkpoints {
			step.Swaps = append(step.Swaps, datastore.Swap{Name: c.Name, From: c.Value})
		}
		if err := store.CommitStep(ctx, db, &step); status.Code(err) != codes.Aborted {
			return err
		}
	}
}
