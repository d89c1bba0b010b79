package codec

import pb "cloud.google.com/go/datastore/apiv1/datastorepb"

// Database is where keys are at home. Each has trees of its own, so its keys leave it out.
type Database struct{ Project, ID string }

// Partition returns one of the database's namespaces.
func (db Database) Partition(namespace string) *pb.PartitionId {
	return &pb.PartitionId{ProjectId: db.Project, DatabaseId: db.ID, NamespaceId: namespace}
}

// AppendKey appends a key's namespace and path.
func AppendKey(dst []byte, key *pb.Key) []byte {
	return AppendPath(AppendString(dst, key.GetPartitionId().GetNamespaceId()), key.GetPath())
}

// AppendPath appends a path. No kind in it may be empty.
func AppendPath(dst []byte, path []*pb.Key_PathElement) []byte {
	for _, element := range path {
		dst = AppendString(dst, element.GetKind())
		if name, named := element.GetIdType().(*pb.Key_PathElement_Name); named {
			dst = AppendString(append(dst, tagBytes), name.Name)
		} else {
			dst = AppendInt(dst, element.GetId())
		}
	}
	return append(dst, end)
}

// AppendNamed appends what precedes the name in a path element of a kind.
func AppendNamed(dst []byte, kind string) []byte { return append(AppendString(dst, kind), tagBytes) }

// Family returns what an encoded path and those of all its descendants start with.
func Family(path []byte) []byte { return path[:len(path)-1] }

// PathLen returns the length of the path that b starts with, or 0 if there is none.
func PathLen(b []byte, d Direction) int {
	for at := 0; at < len(b); {
		if b[at]^byte(d) == end {
			return at + 1
		}
		size := elementLen(b[at:], d)
		if size == 0 {
			break
		}
		at += size
	}
	return 0
}

func elementLen(b []byte, d Direction) int {
	kind := StringLen(b, d)
	if kind == 0 || kind == len(b) {
		return 0
	}
	if tag := b[kind] ^ byte(d); tag != tagBytes && !isInt(tag) {
		return 0
	}
	return join(kind, ValueLen(b[kind:], d))
}

// join adds the lengths of two parts, of which the second may be missing.
func join(first, second int) int {
	if second == 0 {
		return 0
	}
	return first + second
}

// DecodeKey is the inverse of AppendKey.
func (db Database) DecodeKey(b []byte) (*pb.Key, error) {
	namespace, path, ok := CutString(b)
	if !ok {
		return nil, errMalformed
	}
	return DecodePath(db.Partition(namespace), path, "")
}

// LastID returns the id that ends the encoding of a key, unless a name does.
func LastID(key []byte) (id int64, ok bool) {
	for path := key[StringLen(key, Ascending):]; ; {
		kind := StringLen(path, Ascending)
		size := ValueLen(path[kind:], Ascending)
		if kind == 0 || size == 0 {
			return 0, false
		} else if kind+size+1 >= len(path) {
			id, _, ok = CutInt(path[kind:])
			return id, ok
		}
		path = path[kind+size:]
	}
}

// rootKey holds the parts of a key of one element, so that they take one allocation.
type rootKey struct {
	key     pb.Key
	path    [1]*pb.Key_PathElement
	element pb.Key_PathElement
	id      pb.Key_PathElement_Id
	name    pb.Key_PathElement_Name
}

// DecodePath returns the key that has the encoded path b in a partition.
// Elements of the likely kind share that string.
func DecodePath(partition *pb.PartitionId, b []byte, likelyKind string) (*pb.Key, error) {
	root := new(rootKey)
	key := &root.key
	key.PartitionId, key.Path = partition, root.path[:0]
	for parts := root; len(b) > 1; parts = nil {
		if parts == nil {
			parts = new(rootKey)
		}
		kind, rest, ok := cutBytes(b)
		if !ok || len(kind) == 0 {
			return nil, errMalformed
		}
		element := &parts.element
		if element.Kind = likelyKind; string(kind) != likelyKind {
			element.Kind = string(kind)
		}
		if len(rest) > 0 && rest[0] == tagBytes {
			parts.name.Name, b, ok = CutString(rest[1:])
			element.IdType = &parts.name
		} else {
			parts.id.Id, b, ok = CutInt(rest)
			element.IdType = &parts.id
		}
		if !ok {
			return nil, errMalformed
		}
		key.Path = append(key.Path, element)
	}
	if len(b) != 1 || b[0] != end {
		return nil, errMalformed
	}
	return key, nil
}
