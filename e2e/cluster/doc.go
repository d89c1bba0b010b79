// Package cluster tests clusters of stele processes under load and faults, through Google's clients.
package cluster
