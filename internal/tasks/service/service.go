// Package service is the contract between the queues and the worker services that App Engine tasks go to.
package service

import (
	"context"
	"time"
)

// Default is the service of a task that names none.
const Default = "default"

// Workers are the configured services.
type Workers interface {
	// Has reports whether a service is configured. The answer never changes.
	Has(service string) bool
	// Reserve waits, first come first served, for room for one request in an instance.
	// The wait is the task's pending latency. It fails only when ctx ends or the workers close.
	Reserve(ctx context.Context, service string) (Slot, error)
}

// Slot is room for one request.
type Slot struct {
	// Addr is the instance's host and port.
	Addr string
	// Deadline is the longest that the service lets a request run.
	Deadline time.Duration
	// Release must be called once, when the request has ended.
	Release func()
}
