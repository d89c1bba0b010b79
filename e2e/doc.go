// Package e2e tests the stele binary from outside, through Google's clients.
package e2e
