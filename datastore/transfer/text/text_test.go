package text

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	pb "cloud.google.com/go/datastore/apiv1/datastorepb"
	"github.com/go-json-experiment/json/jsontext"
	"golang.org/x/text/encoding/unicode"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/stele/stele/datastore/internal/entity"
	"github.com/stele/stele/datastore/transfer/internal/random"
	"github.com/stele/stele/internal/seeded"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func open(content string, opts Options) (*File, error) {
	opts.Kind = "K"
	return Open(context.Background(), "f", io.NewSectionReader(strings.NewReader(content), 0, int64(len(content))), opts, func(int64) {})
}

func read(content string, opts Options) (entities []*pb.Entity, err error) {
	f, err := open(content, opts)
	if err != nil {
		return nil, err
	}
	err = f.Each(func(e *pb.Entity, _ int64) error {
		entities = append(entities, proto.CloneOf(e))
		return nil
	})
	return entities, err
}

// spell gives the entities of a file, or its error, in a form that shows types.
func spell(content string, opts Options) string {
	entities, err := read(content, opts)
	if err != nil {
		return err.Error()
	}
	var lines []string
	for _, e := range entities {
		lines = append(lines, entity.Describe(e.Key)+spellProperties(e))
	}
	return strings.Join(lines, " ")
}

func spellProperties(e *pb.Entity) string {
	var parts []string
	for _, name := range slices.Sorted(maps.Keys(e.Properties)) {
		parts = append(parts, name+"="+spellValue(e.Properties[name]))
	}
	return "{" + strings.Join(parts, " ") + "}"
}

func spellValue(value *pb.Value) (text string) {
	switch v := value.ValueType.(type) {
	case *pb.Value_StringValue:
		text = fmt.Sprintf("%.30q", v.StringValue)
	case *pb.Value_IntegerValue:
		text = fmt.Sprint(v.IntegerValue)
	case *pb.Value_DoubleValue:
		text = fmt.Sprint(v.DoubleValue, "d")
	case *pb.Value_BooleanValue:
		text = fmt.Sprint(v.BooleanValue)
	case *pb.Value_BlobValue:
		text = fmt.Sprintf("%d", v.BlobValue)
	case *pb.Value_TimestampValue:
		text = v.TimestampValue.AsTime().Format(time.RFC3339Nano)
	case *pb.Value_EntityValue:
		text = spellProperties(v.EntityValue)
	case *pb.Value_ArrayValue:
		var parts []string
		for _, element := range v.ArrayValue.Values {
			parts = append(parts, spellValue(element))
		}
		text = fmt.Sprint(parts)
	case *pb.Value_NullValue:
		text = "null"
	}
	if value.ExcludeFromIndexes {
		text += "!"
	}
	return text
}

func TestEntitiesSurviveJSONLines(t *testing.T) {
	seeded.Run(t, 5, func(t *testing.T, rng *rand.Rand) {
		want := random.Entities(rng, 1+rng.IntN(500))
		var lines, indented []byte
		for _, e := range want {
			line, back := must(AppendLine(nil, e)), &pb.Entity{}
			if err := protojson.Unmarshal(line, back); err != nil || !proto.Equal(back, e) {
				t.Fatalf("protojson reads %.1000s as %.1000s, %v", line, back.String(), err)
			}
			lines = append(lines, line...)
			indented = append(indented, must(protojson.MarshalOptions{Multiline: true, UseProtoNames: true}.Marshal(e))...)
		}
		for _, content := range [][]byte{lines, indented} {
			if got := must(read(string(content), Options{})); !slices.EqualFunc(got, want, func(a, b *pb.Entity) bool { return proto.Equal(a, b) }) {
				t.Fatalf("%d entities differ from %d", len(got), len(want))
			}
		}
	})
}

func TestResultsAreSpeltAsProtojsonSpellsThem(t *testing.T) {
	seeded.Run(t, 5, func(t *testing.T, rng *rand.Rand) {
		for _, e := range random.Entities(rng, 200) {
			result := &pb.EntityResult{
				Entity: e, Version: rng.Int64N(3), Cursor: seeded.Bytes(rng, rng.IntN(5)),
				CreateTime: &timestamppb.Timestamp{Seconds: rng.Int64N(2e9), Nanos: seeded.Pick[int32](rng, 0, 1, 10, 100, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8)},
				UpdateTime: seeded.Pick(rng, nil, timestamppb.New(time.Unix(0, rng.Int64()))),
			}
			got := jsontext.Value(must(AppendResults(nil, []*pb.EntityResult{result, {}})))
			want := jsontext.Value("[" + string(must(protojson.Marshal(result))) + ",{}]")
			if err := errors.Join(got.Canonicalize(), want.Canonicalize()); err != nil || string(got) != string(want) {
				t.Fatalf("got %.2000s, want %.2000s, %v", got, want, err)
			}
		}
	})
	if fields := new(pb.EntityResult).ProtoReflect().Descriptor().Fields().Len(); fields != 5 {
		t.Errorf("a result has %d fields, and AppendResults knows 5", fields)
	}
}

func TestAColumnHasOneTypeThatLosesNothing(t *testing.T) {
	for values, want := range map[string]string{
		"1|-2| 3 |":             "1|-2|3|null",
		"1|2.5|1e3|.5":          "1d|2.5d|1000d|0.5d",
		"12E3|45":               `"12E3"|"45"`,
		"1e5|1e-05":             "100000d|1e-05d",
		"WAHR|FALSCH":           "true|false",
		"007|8":                 `"007"|"8"`,
		"+15551234|1":           `"+15551234"|"1"`,
		"9223372036854775807|1": "9223372036854775807|1",
		"9223372036854775808|1": `"9223372036854775808"|"1"`,
		"9007199254740993|0.5":  `"9007199254740993"|"0.5"`,
		"0.10000000000000001|0.30000000000000004": "0.1d|0.30000000000000004d",
		"0.123456789012345678901":                 `"0.123456789012345678901"`,
		"1e999":                                   `"1e999"`,
		"1e-999":                                  `"1e-999"`,
		"1|n/a|":                                  `"1"|"n/a"|""`,
		"TRUE|false":                              "true|false",
		"NO|SE":                                   `"NO"|"SE"`,
		"1,234.5|7":                               "1234.5d|7d",
		"1.234,5|7":                               "1234.5d|7d",
		"1,234,567|1,000":                         "1234567|1000",
		"1.234":                                   "1.234d",
		"1.2.10|10.0.0.1":                         `"1.2.10"|"10.0.0.1"`,
		"2024-02-30":                              `"2024-02-30"`,
		"2024-02-03T04:05:06.123456789Z":          `"2024-02-03T04:05:06.123456789Z"`,
		"2024-02-03T04:05:06.5+01:00|2024/2/3 4:05":  "2024-02-03T03:05:06.5Z|2024-02-03T04:05:00Z",
		"03/02/2024|13/02/2024":                      "2024-02-03T00:00:00Z|2024-02-13T00:00:00Z",
		"2/3/2024 12:05 AM|2/13/2024 1:05:06 pm":     "2024-02-03T00:05:00Z|2024-02-13T13:05:06Z",
		"03.02.2024|Feb 3rd, 2024|3 February 2024":   "2024-02-03T00:00:00Z|2024-02-03T00:00:00Z|2024-02-03T00:00:00Z",
		"Sat, 03 Feb 2024 04:05:06 GMT|03-SEPT-2024": "2024-02-03T04:05:06Z|2024-09-03T00:00:00Z",
		strings.Repeat("x", 1501) + "|x":             `"` + strings.Repeat("x", 30) + `"!|"x"`,
	} {
		content := "v,other\n\"" + strings.ReplaceAll(values, "|", "\",x\n\"") + "\",x\n"
		var got []string
		for _, e := range must(read(content, Options{})) {
			got = append(got, spellValue(e.Properties["v"]))
		}
		if strings.Join(got, "|") != want {
			t.Errorf("%.80s: got %s, want %s", values, strings.Join(got, "|"), want)
		}
	}
}

func TestFilesAsPeopleSaveThemGiveTheSameEntities(t *testing.T) {
	const (
		clean = "id,name,price,day\n1,Zoë,1.5,2024-02-13\n2,\"a, b\",20,2024-02-03\n"
		lines = `{"id":1,"name":"Zoë","price":1.5,"day":"2024-02-13"}` + "\n" + `{"id":2,"name":"a, b","price":20,"day":"2024-02-03"}`
		want  = `K:1{day=2024-02-13T00:00:00Z name="Zoë" price=1.5d} K:2{day=2024-02-03T00:00:00Z name="a, b" price=20d}`
	)
	files := []string{
		"id;name;price;day\n1;Zoë;1,5;13.02.2024\n2;a, b;20;03.02.2024",
		"sep=;\nid;name;price;day\n1;Zoë;1,5;13.02.2024\n2;a, b;20;03.02.2024",
		"id\tname\tprice\tday\n1\tZoë\t1.5\t2/13/2024\n2\ta, b\t20\t2/3/2024\n",
		"id, name, price, day\n1, Zoë, 1.5, 2024-02-13\n2, \"a, b\", 20, 2024-02-03\n",
		"Prices of 5\" disks\nExported on Monday, by us\n\n" + clean,
		"Prices,,,\n,,,\n" + clean + ",,,\n",
		strings.ReplaceAll(clean, "\n", ",,\n"),
		"[\n" + strings.ReplaceAll(lines, "\n", ",\n") + "\n]",
	}
	for _, file := range []string{clean, lines} {
		files = append(files, file, "\ufeff"+file, strings.ReplaceAll(file, "\n", "\r\n"), strings.ReplaceAll(file, "\n", "\r"),
			"\n"+strings.ReplaceAll(file, "\n", "\n\n \n"),
			must(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(file)),
			must(unicode.UTF16(unicode.BigEndian, unicode.UseBOM).NewEncoder().String(file)))
	}
	for _, file := range files {
		if got := spell(file, Options{Key: "id"}); got != want {
			t.Errorf("%q:\ngot %s", file, got)
		}
	}
}

func TestOptionsAndShapes(t *testing.T) {
	for _, c := range []struct {
		content string
		opts    Options
		want    string
	}{
		{"id,v\n007,a\n8,b", Options{Key: "id", Namespace: "n"}, `[n]K:"007"{v="a"} [n]K:"8"{v="b"}`},
		{"id,v\n0,a\n1,b", Options{Key: "id"}, `K:"0"{v="a"} K:"1"{v="b"}`},
		{"id,v\n1,007\n2,", Options{Key: "id", Types: map[string]Type{"id": String, "v": Integer}}, `K:"1"{v=7} K:"2"{v=null}`},
		{"a,b,c\nyes,AAE=,1/2/24", Options{Types: map[string]Type{"a": Boolean, "b": Blob, "c": Timestamp}, DateOrder: "dmy"}, `K{a=true b=[0 1] c=2024-02-01T00:00:00Z}`},
		{"a;b\n1.234;1,234", Options{Decimal: "comma", Unindexed: []string{"a"}}, `K{a=1234! b=1.234d}`},
		{"land,2020\nx,1", Options{HeaderLine: 1}, `K{2020=1 land="x"}`},
		{",a\n0,x\n1,y", Options{}, `K{a="x" column_1=0} K{a="y" column_1=1}`},
		{"name\nSmith; John\nAda\nEve", Options{}, `K{name="Smith; John"} K{name="Ada"} K{name="Eve"}`},
		{"a,b\n", Options{}, ""},
		{"a,b,,,,\nx,y,,,,\nz,,,,,", Options{}, `K{a="x" b="y"} K{a="z" b=""}`},
		{"name\nMüller, Hans\nMeier, Ute", Options{HeaderLine: 1}, `K{name="Müller, Hans"} K{name="Meier, Ute"}`},
		{"Staff\n\nlast,first\nMeier,Ute", Options{}, `K{first="Ute" last="Meier"}`},
		{"firm,n\nBP,1\nTotal,2\nEni,3", Options{}, `K{firm="BP" n=1} K{firm="Total" n=2} K{firm="Eni" n=3}`},
		{"firm,n\nBP,1\nTotal,2", Options{Types: map[string]Type{"firm": String}}, `K{firm="BP" n=1} K{firm="Total" n=2}`},
		{"id,v\n1,a\n1,b", Options{Key: "id", LastWins: true}, `K:1{v="a"} K:1{v="b"}`},
		{"id,v\n1,a\n01,b", Options{Key: "id"}, `K:"1"{v="a"} K:"01"{v="b"}`},
		{"[]", Options{Key: "id"}, ""},
		{`{"n":12345678901234567890,"s":"12"} {"n":1,"s":null}`, Options{}, `K{n="12345678901234567890" s="12"} K{n="1" s=null}`},
		{`{"v":1} {"v":"x"} {"v":true}`, Options{}, `K{v=1} K{v="x"} K{v=true}`},
		{`{"o":{"a":[1,2.5],"b":[{}],"c":[[1],[]]},"e":[]}`, Options{Unindexed: []string{"o.a"}}, `K{e=[] o={a=[1d! 2.5d!] b=[{}] c=[{values=[1]} {values=[]}]}}`},
		{`{"id":"a\u00e9","key":{"path":[]},"n":"5"}`, Options{Key: "id", Types: map[string]Type{"n": Integer}}, `K:"aé"{key={path=[]} n=5}`},
	} {
		if got := spell(c.content, c.opts); got != c.want {
			t.Errorf("%q:\ngot  %s\nwant %s", c.content, got, c.want)
		}
	}
}

func TestABadRecordIsNamedByFileLineAndCause(t *testing.T) {
	key := Options{Key: "id"}
	for _, c := range []struct {
		content string
		opts    Options
		want    string
	}{
		{"Title\n\na,b\n1,2\n3\n4,5", Options{}, "f:5: the row has 1 fields, and the header on line 3 has 2"},
		{"a,b\n\"x\ny\",2\n3,4,5\n6,7", Options{}, "f:4: the row has 3 fields"},
		{"a,b\n1,\"2\n3,4", Options{}, `f:2: extraneous or missing " in quoted-field`},
		{"a,b\n1,2\na,b\n", Options{}, "f:3: the header is repeated"},
		{"a,a\n1,2", Options{}, `f:1: two columns are named "a"`},
		{"1,x\n2,y", Options{}, `f:1: "1" looks like data`},
		{"a,b\nZo\xeb,1", Options{}, "f:2: the text is not UTF-8"},
		{"a,b\n1,2\nTotal,2\n", Options{}, `f:3: "Total" looks like a total`},
		{"item,n\napple,1\npear,2\nTotal:,3\n", Options{}, `f:4: "Total:" looks like a total`},
		{"Nr;Name;Preis\n1;A;1,5\n;Summe;1,5\nStand heute;;\n", Options{}, `f:3: "Summe" looks like a total or a remark below the table: remove it, or give --type Name=string`},
		{"item,n\napple,1\n,\nSource: us,\n", Options{}, `f:4: "Source: us" looks like a total or a remark`},
		{"name\nMüller, Hans\nMeier, Ute", Options{}, "f:2: the columns' names may be here or on line 1"},
		{"name\nAda\n\nMeier, Ute", Options{}, "f:4: the columns' names may be here or on line 1"},
		{"Sales,Q1\nid,name\n1,a\n2,b", Options{}, "f:1: the columns' names may be here or on line 2"},
		{"part,mass\n,kg\na,1\nb,2", Options{}, "f:1: the columns' names may be here or on line 2: say which with --header-line, and remove any row of units"},
		{"Staff,by,us,,\na,b,c,d,e\nv,w,x,y,z", Options{}, "f:1: the columns' names may be here or on line 2"},
		{"id,v\na,1\nb,2\nb,3\na,4", key, `f:4: the key column "id" has the same value as on line 3`},
		{"id,v\n7,1\n007,2", Options{Key: "id", Types: map[string]Type{"id": Integer}}, `f:3: the key column "id" has the same value as on line 2`},
		{"{\"id\":1}\n{\"id\":\"1\"}", key, `f:2: the key column "id" has the same value as on line 1`},
		{`{"a":{"b":1}}`, Options{Types: map[string]Type{"a": String}}, `f:1: column "a": "{...}" is not of type string`},
		{"id,b\n1.0,2", key, `f: the key column "id" has numbers with a fraction`},
		{"PK\x03\x04\x00", Options{}, "f: it is not text"},
		{"", Options{}, "f: it has no header"},
		{"a,b\nx,1/1/2024\nx,1/2/2024", Options{}, `f:3: column "b": "1/2/2024" may have the day or the month first`},
		{"a,b\nx,13/02/24", Options{}, `f:2: column "b": "13/02/24" has a year of two digits`},
		{"a;b\nx;1\nx;1.234", Options{}, `f:3: column "b": "1.234" can be read in more than one way`},
		{"a,b\nx,\"1,10\"", Options{}, `f:2: column "b": "1,10" can be read`},
		{"a,b\nx,1\nx,1.5", Options{Types: map[string]Type{"b": Integer}}, `f:3: column "b": "1.5" is not of type integer`},
		{"a,b\nx,1", key, `f: there is no column "id"; the columns are ["a" "b"]`},
		{"id,b\n1,1\n,2", key, `f:3: the key column "id" is missing or empty`},
		{"{\"id\":1}\n\n{\"id\":null}", key, `f:3: the key column "id" is missing or empty`},
		{"{\"a\":1}\n{\"a\":1,}", Options{}, "f:2: not JSON: invalid character"},
		{"{\"a\":1}\n{\"a\":1\n{\"a\":2}", Options{}, "f:3: not JSON: invalid character '{' after object value (expecting ',' or '}'), in the object that starts on line 2"},
		{"{\"a\":1}\n{\"a\":\n", Options{}, "f:2: the file ends inside"},
		{"[{\"a\":1}", Options{}, "f:1: the file ends inside"},
		{"{\"a\":1}\n7", Options{}, "f:2: found number where { should be"},
		{"{\"a\":1}\n{\"a\":1,\"a\":2}", Options{}, `f:2: the object has the name "a" twice`},
		{"{\"a\":\"Zo\xeb\"}", Options{}, "f:1: not JSON: invalid UTF-8"},
		{"{\"a\":" + strings.Repeat("[", 999), Options{}, "f:1: objects and arrays are nested more than"},
		{"{\"a\":\"" + strings.Repeat("x", 2*maxRecordSize+9), Options{}, "f:1: the record is over the limit"},
		{`{"key":{"path":[{"kind":"K"}]}}` + "\n" + `{"key":{"path":[]},"properties":{"a":{"intValue":1}}}`, Options{}, `f:2: a value has no field "intValue"`},
	} {
		if got := spell(c.content, c.opts); !strings.HasPrefix(got, c.want) {
			t.Errorf("%.80q:\ngot  %s\nwant %s", c.content, got, c.want)
		}
	}
}

func TestTheFirstRepeatedKeyIsFoundAmongMoreThanMemoryHolds(t *testing.T) {
	seeded.Run(t, 3, func(t *testing.T, rng *rand.Rand) {
		const count = 2 * keyBuckets * keyChunkSize / keyEntrySize
		var keys keySet
		defer keys.close()
		repeatsFrom := seeded.Pick(rng, 2+rng.Int64N(count), count+1)
		var wantEarlier, wantLater int64
		for place := int64(1); place <= count; place++ {
			key := place
			if place >= repeatsFrom {
				key = 1 + rng.Int64N(place-1)
			}
			if place == repeatsFrom {
				wantEarlier, wantLater = key, place
			}
			must(0, keys.add(fmt.Sprint(key), place))
		}
		if earlier, later, err := keys.firstRepeat(); earlier != wantEarlier || later != wantLater || err != nil {
			t.Errorf("got %d and %d, %v; want %d and %d", earlier, later, err, wantEarlier, wantLater)
		}
	})
}

func TestNotesSayWhatWasNotStoredAsItLooks(t *testing.T) {
	notes := must(open("Title\nid,a,b,c\n0,1,$5,x\n1,n/a,$6,"+strings.Repeat("x", 1501), Options{Key: "id"})).Survey.Notes
	if got, want := strings.Join(notes, "\n"), `line 2 has the column names; the lines above it were left out
the key column "id" gives names, because 0 cannot be an id
column "a" is stored as text because of "n/a" on line 4
column "b" is stored as text because of "$5" on line 3
column "c" has 1 values over 1500 bytes, which are not indexed`; got != want {
		t.Errorf("got\n%s", got)
	}
}

func TestObjectsKeyedByDataStayWithinTheLimitOnColumns(t *testing.T) {
	var content strings.Builder
	for i := range 2 * maxColumns {
		fmt.Fprintf(&content, `{"by":{"user%d":{"n":%d}}}`, i, i)
	}
	last := must(read(content.String(), Options{}))[2*maxColumns-1]
	if got := spellProperties(last); got != "{by={user19999={n=19999}}}" || len(must(open(content.String(), Options{})).Survey.Columns) != maxColumns {
		t.Errorf("got %s", got)
	}
}

// FuzzText holds the survey to its word: what it accepts can be read, and
// unless it says Unusual, stored.
func FuzzText(f *testing.F) {
	f.Add("Title\nid;v;w\n1;1,5;3 Feb 2024 1:02 PM\n2;\"1.000\";", true)
	f.Add(`[{"id":"a","v":[1e3,[{"w":"2024-02-03T04:05:06.5+01:00"}],null,true]}]`, false)
	f.Add(`{"key":{"path":[{"kind":"K","id":"1"}]},"properties":{"a":{"arrayValue":{"values":[{"blobValue":"AA=="}]}}}}`, false)
	f.Fuzz(func(t *testing.T, content string, keyed bool) {
		file, err := open(content, Options{Key: map[bool]string{true: "id"}[keyed]})
		if err != nil {
			return
		}
		valid, count := entity.Encoder{Database: entity.Database{Project: "p"}}, int64(0)
		err = file.Each(func(e *pb.Entity, _ int64) error {
			if count++; file.Survey == nil || file.Survey.Unusual {
				return nil
			}
			if err := valid.Database.CheckKey(e.Key, entity.MayBeIncomplete); err != nil {
				return err
			}
			_, err := valid.AppendRow(nil, e.Key, e.Properties)
			return err
		})
		if file.Survey != nil && !file.Survey.Unusual && (err != nil || count != file.Survey.Records) {
			t.Errorf("%d of %d records: %v", count, file.Survey.Records, err)
		}
	})
}
