package gql

import (
	"slices"
	"strconv"

	pb "cloud.google.com/go/datastore/apiv1/datastorepb"
)

// AppendKey appends the literal of a key's namespace and path.
func AppendKey(dst []byte, key *pb.Key) []byte {
	dst = append(dst, "KEY("...)
	if namespace := key.GetPartitionId().GetNamespaceId(); namespace != "" {
		dst = append(appendQuoted(append(dst, "NAMESPACE("...), namespace, '\''), "), "...)
	}
	for i, element := range key.GetPath() {
		if i > 0 {
			dst = append(dst, ", "...)
		}
		if dst = append(AppendName(dst, element.Kind), ", "...); element.GetName() != "" {
			dst = appendQuoted(dst, element.GetName(), '\'')
		} else {
			dst = strconv.AppendInt(dst, element.GetId(), 10)
		}
	}
	return append(dst, ')')
}

// AppendName appends a kind or a property, in backquotes unless it is a plain word.
func AppendName(dst []byte, name string) []byte {
	if isWord(name) && !slices.ContainsFunc(keywords, token{kind: word, text: name}.is) {
		return append(dst, name...)
	}
	return appendQuoted(dst, name, '`')
}

func isWord(s string) bool {
	for i, c := range []byte(s) {
		if c != '_' && (c|0x20 < 'a' || c|0x20 > 'z') && (i == 0 || c < '0' || c > '9') {
			return false
		}
	}
	return s != ""
}

func appendQuoted(dst []byte, s string, quote byte) []byte {
	dst = append(dst, quote)
	for _, c := range []byte(s) {
		switch c {
		case quote, '\\':
			dst = append(dst, c, c)
		case '\n':
			dst = append(dst, `\n`...)
		default:
			dst = append(dst, c)
		}
	}
	return append(dst, quote)
}
