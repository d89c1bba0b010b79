package writes

import (
	"testing"

	pb "cloud.google.com/go/datastore/apiv1/datastorepb"
	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/proto"
)

// FuzzCommit holds the decoder to what the protobuf library makes of the same bytes.
func FuzzCommit(f *testing.F) {
	const entity = `{
		key{partition_id{namespace_id:"n"} path:[{kind:"A" id:-1},{kind:"B" name:"é"},{kind:"C"}]}
		properties:[
			{key:"a" value{string_value:"x" exclude_from_indexes:true meaning:15}}, {key:"b" value{integer_value:-7}},
			{key:"c" value{double_value:1.5}}, {key:"d" value{boolean_value:true}}, {key:"e" value{blob_value:"\xff"}},
			{key:"f" value{timestamp_value{seconds:-1 nanos:2}}}, {key:"" value{null_value:0}},
			{key:"g" value{array_value{values{entity_value{properties{key:"h" value{}}}}}}}]}`
	for _, text := range []string{
		`project_id:"p" database_id:"d" mode:NON_TRANSACTIONAL mutations:[{upsert` + entity + `},{insert{}}]`,
		`transaction:"t" mutations:[{update` + entity + ` base_version:1},{delete{path{kind:"A" id:1}}}]`,
	} {
		var req pb.CommitRequest
		if err := prototext.Unmarshal([]byte(text), &req); err != nil {
			f.Fatal(err)
		}
		wire, err := proto.Marshal(&req)
		if err != nil {
			f.Fatal(err)
		}
		f.Add(wire)
		f.Add(wire[:len(wire)/2])
	}
	f.Fuzz(func(t *testing.T, wire []byte) {
		var got, want pb.CommitRequest
		decoder := newCommitDecoder()
		defer decoder.Release()
		gotErr, wantErr := decoder.Commit(wire, &got), proto.Unmarshal(wire, &want)
		if (gotErr == nil) != (wantErr == nil) || gotErr == nil && !proto.Equal(&got, &want) {
			t.Errorf("got %v, %v\nwant %v, %v", &got, gotErr, &want, wantErr)
		}
	})
}
