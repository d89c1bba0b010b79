// Package lsm is an embedded, ordered key-value store.
//
// A [DB] holds one or more [Tree]s, which share a log, a cache, a memory budget
// and a pool of compactions. The DB's own Set, Get and NewIter act on a default
// tree, so a program that needs one keyspace never meets the others.
//
// A commit is atomic across trees and, by default, durable when it returns.
// Every byte on disk is checksummed. A DB, its trees and its snapshots are safe
// for concurrent use; a [Batch] or an [Iter] belongs to one goroutine at a time.
package lsm
