package plan

import (
	"fmt"
	"strings"
	"testing"

	pb "cloud.google.com/go/datastore/apiv1/datastorepb"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/prototext"

	"github.com/stele/stele/datastore/internal/codec"
	"github.com/stele/stele/datastore/internal/gql"
	"github.com/stele/stele/datastore/internal/index"
	"github.com/stele/stele/internal/scripted"
)

// A script has lines of "index [ancestor] a -b", which adds an index of kind K;
// "reset", which drops them all; and queries, in GQL or in protobuf's text format
// between braces. The indented lines below a query are its plan or its error.
func TestScripts(t *testing.T) {
	scripted.Run(t, func() func([]string) []string {
		var p Plan
		request := Request{Database: codec.Database{Project: "p"}}
		return func(words []string) []string {
			switch words[0] {
			case "reset":
				request.Indexes = nil
			case "index":
				request.Indexes = append(request.Indexes, indexOf(words[1:]))
			default:
				request.Query = parse(t, strings.Join(words, " "))
				if err := p.Make(request); err != nil {
					return []string{status.Convert(err).Message()}
				}
				return strings.Split(strings.TrimSpace(describe(&p)), "\n  ")
			}
			return nil
		}
	})
}

func indexOf(words []string) index.Composite {
	c := index.Composite{Definition: index.Definition{Kind: "K"}}
	for _, word := range words {
		if name, descending := strings.CutPrefix(word, "-"); name == "ancestor" {
			c.Ancestor = true
		} else {
			c.Properties = append(c.Properties, index.Property{Name: name, Descending: descending})
		}
	}
	return c
}

func parse(t testing.TB, line string) *pb.Query {
	q, err := gql.Query(&pb.GqlQuery{QueryString: line, AllowLiterals: true}, &pb.PartitionId{ProjectId: "p"})
	if line = strings.TrimSpace(line); line[0] == '{' {
		q = new(pb.Query)
		err = prototext.Unmarshal([]byte(line[1:len(line)-1]), q)
	}
	if err != nil {
		t.Fatalf("%s: %v", line, err)
	}
	return q
}

func describe(p *Plan) string {
	order := index.Definition{Kind: "  order"}
	for _, column := range p.Columns {
		order.Properties = append(order.Properties, column.Property)
	}
	text := order.String()
	if p.Distinct >= 0 {
		text += fmt.Sprintf(" distinct on %d", p.Distinct)
	}
	for i, b := range p.Branches {
		var scans []string
		for _, s := range b.Scans {
			name := [...]string{"entities", "metadata", "kind", s.Property, s.Property + " backwards", ""}[s.Source]
			if s.Index != nil {
				name = s.Index.String()
			}
			scans = append(scans, name)
		}
		for _, e := range b.Equalities {
			if !e.Scanned {
				scans = append(scans, "the entity's "+e.Property)
			}
		}
		text += [...]string{": ", " | "}[min(i, 1)] + strings.Join(scans, " & ")
	}
	return text + "\n"
}

const usualQuery = "SELECT * FROM K WHERE a = 'x' AND b IN ARRAY(1, 2) AND c > 5 ORDER BY c DESC LIMIT 20"

func usualRequest(t testing.TB) Request {
	return Request{Query: parse(t, usualQuery), Indexes: []index.Composite{indexOf([]string{"a", "-c"}), indexOf([]string{"b", "-c"})}}
}

func TestWarmPlansDoNotAllocate(t *testing.T) {
	var p Plan
	request := usualRequest(t)
	if allocations := testing.AllocsPerRun(20, func() {
		if err := p.Make(request); err != nil {
			t.Fatal(err)
		}
	}); allocations > 0 {
		t.Errorf("%v allocations", allocations)
	}
}

func TestLargeQueriesAreRefused(t *testing.T) {
	many := func(count int, format, separator string) string {
		parts := make([]string, count)
		for i := range parts {
			parts[i] = fmt.Sprintf(format, i)
		}
		return strings.Join(parts, separator)
	}
	const from = "SELECT * FROM K "
	for query, want := range map[string]string{
		from + "WHERE a IN ARRAY(" + many(30, "%d", ",") + ")":              "",
		from + "WHERE a IN ARRAY(" + many(31, "%d", ",") + ")":              "1 to 30 values",
		from + "WHERE a NOT IN ARRAY(" + many(10, "%d", ",") + ")":          "",
		from + "WHERE a NOT IN ARRAY(" + many(11, "%d", ",") + ")":          "1 to 10 values",
		from + "WHERE " + many(31, "a = %d", " OR "):                        "more than 30 branches",
		from + "WHERE " + many(70, "p%d IN ARRAY(1, 2)", " AND "):           "more than 30 branches",
		from + "WHERE " + many(10, "p%d > 0", " AND "):                      "no matching index",
		from + "WHERE " + many(11, "p%d > 0", " AND "):                      "on 10 properties at most",
		from + "WHERE " + many(1001, "a = %d", " AND "):                     "more than 1000 parts",
		from + "WHERE b IN ARRAY(1, 2) AND " + many(500, "a = %d", " AND "): "more than 1000 parts",
		from + "ORDER BY " + many(101, "p%d", ","):                          "100 properties at most",
		from + "WHERE a > 0 AND " + many(100, "p%d = 0", " AND "):           "no index could serve",
		from + "WHERE a = '" + strings.Repeat("x", 1501) + "'":              `property "a": the value is longer than 1500 bytes`,
		"SELECT * FROM " + strings.Repeat("x", 1501):                        "1 to 1500 bytes",
	} {
		err := new(Plan).Make(Request{Query: parse(t, query)})
		if (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("%.80s: got %v, want %q", query, err, want)
		}
	}
}
