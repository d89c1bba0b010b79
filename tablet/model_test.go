package tablet_test

import (
	"context"
	"fmt"
	"iter"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"cloud.google.com/go/bigtable/admin/apiv2/adminpb"
	pb "cloud.google.com/go/bigtable/apiv2/bigtablepb"
	"cloud.google.com/go/longrunning/autogen/longrunningpb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/emptypb"
)

// service is the calls of a play: those of a store, or of a cluster.
type service interface {
	MutateRow(context.Context, *pb.MutateRowRequest) (*pb.MutateRowResponse, error)
	MutateRows(context.Context, *pb.MutateRowsRequest, func(*pb.MutateRowsResponse) error) error
	CheckAndMutateRow(context.Context, *pb.CheckAndMutateRowRequest) (*pb.CheckAndMutateRowResponse, error)
	ReadModifyWriteRow(context.Context, *pb.ReadModifyWriteRowRequest) (*pb.ReadModifyWriteRowResponse, error)
	Rows(context.Context, *pb.ReadRowsRequest) iter.Seq2[*pb.Row, error]
	SampleRowKeys(context.Context, *pb.SampleRowKeysRequest, func(*pb.SampleRowKeysResponse) error) error
	CreateTable(context.Context, *adminpb.CreateTableRequest) (*adminpb.Table, error)
	DeleteTable(context.Context, *adminpb.DeleteTableRequest) (*emptypb.Empty, error)
	ModifyColumnFamilies(context.Context, *adminpb.ModifyColumnFamiliesRequest) (*adminpb.Table, error)
	DropRowRange(context.Context, *adminpb.DropRowRangeRequest) (*emptypb.Empty, error)
	CreateBackup(context.Context, *adminpb.CreateBackupRequest) (*longrunningpb.Operation, error)
	DeleteBackup(context.Context, *adminpb.DeleteBackupRequest) (*emptypb.Empty, error)
	RestoreTable(context.Context, *adminpb.RestoreTableRequest) (*longrunningpb.Operation, error)
}

// play applies the same random calls to a service and to the model. Its world gives the time.
type play struct {
	*world
	service
	stop, crash func()
	// collects is set if nothing is compacted between two calls, so that the model can follow garbage collection.
	collects bool

	g       generator
	m       *model
	backup  *model
	deepest int // the most tablets seen
}

func TestStoreAgreesWithModel(t *testing.T) {
	eachSeed(t, 6, func(t *testing.T, seed uint64) {
		w := newWorld(t, tiny)
		(&play{world: w, service: w, stop: w.restart, crash: w.cutPower, collects: true}).run(seed)
	})
}

func (p *play) run(seed uint64) {
	p.g = generator{rand.New(rand.NewPCG(seed, 0)), 1000, epoch.UnixMicro()}
	granularity := "MILLIS"
	if seed%3 == 0 {
		granularity, p.g.unit = "MICROS", 1
	}
	p.m = &model{rules: map[string]*adminpb.GcRule{}, rows: map[string][]flatCell{}, doomed: map[flatCell]bool{}}
	call(p.world, p.CreateTable, `parent: "$I" table_id: "t" table {granularity: %s}`, granularity)
	// Spent ids put the boundary between short and long ones among the families in use.
	call(p.world, p.ModifyColumnFamilies, `name: "$T" %s`,
		strings.Repeat(`modifications {id: "x" create {}} modifications {id: "x" drop: true}`, 58+int(seed%4)))
	for _, family := range allFamilies {
		p.createFamily(family)
	}
	for range 400 {
		p.step()
		p.compareAll()
		for range 3 {
			p.read()
		}
	}
	if p.deepest < 4 {
		p.t.Errorf("the table never had more than %d tablets", p.deepest)
	}
}

func (p *play) micros() int64 { return p.now().UnixMicro() / p.g.unit * p.g.unit }

func (p *play) step() {
	switch n := p.g.IntN(100); {
	case n < 40:
		req := parse[pb.MutateRowRequest](p.t, fmt.Sprintf(wholeTable+"row_key: %q mutations: %s", p.g.row(), p.g.mutations(1)))
		_, err := p.MutateRow(p.ctx, req)
		p.check(err)
		p.m.mutate(string(req.GetRowKey()), req.GetMutations(), p.micros())
	case n < 55:
		p.mutateRows()
	case n < 67:
		p.checkAndMutate()
	case n < 78:
		p.readModifyWrite()
	case n < 84:
		p.advance(time.Duration(p.g.IntN(1500)) * time.Microsecond)
	case n < 87 && p.collects:
		p.setRule()
	case n < 89 && p.collects:
		p.check(p.CompactTable(table))
		garbage := p.m.garbage(p.now().UnixMicro())
		p.m.removeAll(func(c flatCell) bool { return garbage[c.name()] })
	case n < 89:
		p.mutateRows()
	case n < 91:
		p.stop()
	case n < 93:
		p.crash()
	case n < 95:
		p.dropRows()
	case n < 96:
		family := pick(p.g, allFamilies...)
		call(p.world, p.ModifyColumnFamilies, `name: "$T" modifications {id: %q drop: true}`, family)
		p.m.removeAll(func(c flatCell) bool { return c.family == family })
		p.m.families = slices.DeleteFunc(p.m.families, func(f string) bool { return f == family })
		delete(p.m.rules, family)
		p.createFamily(family)
	case n < 98:
		p.backUpOrRestore()
	default:
		p.deepest = max(p.deepest, len(call(p.world, unary(p.SampleRowKeys), wholeTable)))
	}
}

func (p *play) createFamily(name string) {
	config := ""
	if slices.Contains(aggregateFamilies, name) {
		config = aggregateOf(name)
	}
	call(p.world, p.ModifyColumnFamilies, `name: "$T" modifications {id: %q create {%s}}`, name, config)
	p.m.families = append(p.m.families, name)
}

func (p *play) mutateRows() {
	req := parse[pb.MutateRowsRequest](p.t, wholeTable+p.g.repeat(1, 8, func() string {
		return fmt.Sprintf("entries {row_key: %q mutations: %s}", p.g.row(), p.g.mutations(1))
	}))
	responses, err := unary(p.MutateRows)(p.ctx, req)
	p.check(err)
	for i, entry := range req.GetEntries() {
		if result := responses[0].GetEntries()[i]; result.GetIndex() != int64(i) || result.GetStatus() == nil || result.GetStatus().GetCode() != 0 {
			p.t.Fatalf("entry %d has the result %v", i, result)
		}
		p.m.mutate(string(entry.GetRowKey()), entry.GetMutations(), p.micros())
	}
}

func (p *play) checkAndMutate() {
	row, least := p.g.row(), p.g.IntN(2)
	req := parse[pb.CheckAndMutateRowRequest](p.t, fmt.Sprintf(wholeTable+"row_key: %q predicate_filter {%s} true_mutations: %s false_mutations: %s",
		row, pick(p.g, "", p.g.filter(2, true, true), p.g.filter(1, true, true)), p.g.mutations(least), p.g.mutations(1-least)))
	resp, err := p.CheckAndMutateRow(p.ctx, req)
	p.check(err)
	want, branch := len(p.m.filterRow(req.GetPredicateFilter(), row)) > 0, req.GetFalseMutations()
	if resp.GetPredicateMatched() != want {
		p.t.Fatalf("%v: matched is %v", req, !want)
	}
	if want {
		branch = req.GetTrueMutations()
	}
	p.m.mutate(row, branch, p.micros())
}

func (p *play) readModifyWrite() {
	row := p.g.row()
	req := parse[pb.ReadModifyWriteRowRequest](p.t, fmt.Sprintf(wholeTable+"row_key: %q %s", row, p.g.repeat(1, 4, p.g.rule)))
	resp, err := p.ReadModifyWriteRow(p.ctx, req)
	want, ok := p.m.modify(row, req.GetRules(), p.micros())
	if ok != (err == nil) || !ok && status.Code(err) != codes.FailedPrecondition {
		p.t.Fatalf("%v: got %v, and the model's success is %v", req, err, ok)
	}
	p.compare(req, flatten(resp.GetRow()), want)
}

func (p *play) setRule() {
	family := pick(p.g, "f", "g")
	described := call(p.world, p.ModifyColumnFamilies, `name: "$T" modifications {id: %q update {gc_rule {%s}}}`, family, p.g.gcRule(2))
	p.m.rules[family] = described.GetColumnFamilies()[family].GetGcRule()
}

func (p *play) dropRows() {
	prefix, target := "", "delete_all_data_from_table: true"
	if p.g.IntN(8) > 0 {
		prefix = p.g.row()
		target = fmt.Sprintf("row_key_prefix: %q", prefix)
	}
	call(p.world, p.DropRowRange, `name: "$T" %s`, target)
	p.m.removeAll(func(c flatCell) bool { return strings.HasPrefix(c.row, prefix) })
}

func (p *play) backUpOrRestore() {
	if p.backup == nil {
		call(p.world, p.CreateBackup, `parent: "$C" backup_id: "b" backup {source_table: "$T" expire_time {%s}}`, p.in(day))
		p.backup = p.m.clone()
		return
	}
	call(p.world, p.DeleteTable, `name: "$T"`)
	call(p.world, p.RestoreTable, `parent: "$I" table_id: "t" backup: "$C/backups/b"`)
	call(p.world, p.DeleteBackup, `name: "$C/backups/b"`)
	p.m, p.backup = p.backup, nil
	clear(p.m.rules)
}

// compareAll checks the whole table. A doomed cell may have been collected or
// not, but once it is gone it must stay gone.
func (p *play) compareAll() {
	req := &pb.ReadRowsRequest{TableName: table}
	got, err := flattenAll(p.Rows(p.ctx, req))
	p.check(err)
	maps.Copy(p.m.doomed, p.m.garbage(p.now().UnixMicro()))
	present := map[flatCell]bool{}
	for _, c := range got {
		present[c.name()] = true
	}
	p.m.removeAll(func(c flatCell) bool { return p.m.doomed[c.name()] && !present[c.name()] })
	p.compare(req, got, p.m.read(req))
}

func (p *play) read() {
	req := parse[pb.ReadRowsRequest](p.t, fmt.Sprintf(wholeTable+"rows {%s} filter {%s} rows_limit: %d reversed: %v",
		p.g.rowSet(), p.g.filter(p.g.IntN(4), true, true), pick(p.g, 0, 0, p.g.IntN(6)), p.g.IntN(3) == 0))
	got, err := flattenAll(p.Rows(p.ctx, req))
	p.check(err)
	p.compare(req, got, p.m.read(req))
}

func (p *play) compare(req proto.Message, got, want []flatCell) {
	p.t.Helper()
	for i := range max(len(got), len(want)) {
		if i >= len(got) || i >= len(want) || got[i] != want[i] {
			p.t.Fatalf("%v\nfrom cell %d:\n got %q\nwant %q", req, i, got[i:min(i+3, len(got))], want[i:min(i+3, len(want))])
		}
	}
}
