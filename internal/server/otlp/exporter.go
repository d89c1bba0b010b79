// Package otlp sends timelines to an OpenTelemetry collector, as JSON over HTTP.
// OpenTelemetry's SDK would add to the start of every command, for one request of one shape.
package otlp

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/url"
	"strings"
	"sync/atomic"
	"time"

	"github.com/stele/stele/internal/server/timeline"
)

const (
	// maxWaiting bounds the timelines not yet sent. Further ones are dropped.
	maxWaiting = 2048
	maxBatch   = 256
	sendEvery  = time.Second
	// sendTime is how long the collector gets for a batch, and closeTime for all that are left.
	sendTime  = 10 * time.Second
	closeTime = time.Second
	warnEvery = time.Minute
)

type call struct {
	project string
	entry   timeline.Entry
}

// Exporter sends in the background.
type Exporter struct {
	url     string
	client  http.Client
	log     *slog.Logger
	waiting chan call
	lost    atomic.Int64

	closing, closed chan struct{}
	abandon         context.CancelFunc
}

// New returns an exporter that has not started. The endpoint is a collector's base URL, such as http://localhost:4318.
func New(endpoint string, log *slog.Logger) (*Exporter, error) {
	base, err := url.Parse(endpoint)
	if err != nil || base.Host == "" || base.Scheme != "http" && base.Scheme != "https" {
		return nil, errors.New("the OpenTelemetry endpoint (--otlp-endpoint) must be a URL such as http://localhost:4318")
	}
	if !strings.HasSuffix(base.Path, "/v1/traces") {
		base = base.JoinPath("v1/traces")
	}
	e := &Exporter{url: base.String(), log: log, waiting: make(chan call, maxWaiting), closing: make(chan struct{}), closed: make(chan struct{})}
	e.client.Timeout = sendTime
	e.client.CheckRedirect = func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	return e, nil
}

// Start must be followed by Close.
func (e *Exporter) Start() {
	var ctx context.Context
	ctx, e.abandon = context.WithCancel(context.Background())
	go e.run(ctx)
}

// Export never waits.
func (e *Exporter) Export(project string, entry *timeline.Entry) {
	select {
	case e.waiting <- call{project, *entry}:
	default:
		e.lost.Add(1)
	}
}

// Close sends what is left, for a second at most.
func (e *Exporter) Close() {
	defer e.abandon()
	defer time.AfterFunc(closeTime, e.abandon).Stop()
	close(e.closing)
	<-e.closed
}

func (e *Exporter) run(ctx context.Context) {
	defer close(e.closed)
	var batch []call
	var warned time.Time
	tick := time.Tick(sendEvery)
	for isLast := false; !isLast; {
		select {
		case c := <-e.waiting:
			if batch = append(batch, c); len(batch) < maxBatch {
				continue
			}
		case <-tick:
		case <-e.closing:
			for isLast = true; len(e.waiting) > 0; {
				batch = append(batch, <-e.waiting)
			}
		}
		err := e.send(ctx, batch)
		if err != nil {
			e.lost.Add(int64(len(batch)))
		}
		if batch = batch[:0]; e.lost.Load() > 0 && time.Since(warned) >= warnEvery {
			warned = time.Now()
			e.log.Warn("the OpenTelemetry collector is failing or slow", "timelines_lost", e.lost.Swap(0), "error", err)
		}
	}
}

func (e *Exporter) send(ctx context.Context, batch []call) error {
	if len(batch) == 0 {
		return nil
	}
	body, err := json.Marshal(encode(batch))
	if err != nil {
		return err
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, e.url, bytes.NewReader(body))
	if err != nil {
		return err
	}
	req.Header.Set("Content-Type", "application/json")
	resp, err := e.client.Do(req)
	if err != nil {
		return errors.Unwrap(err) // without the URL, which may hold a secret
	}
	defer resp.Body.Close()                                      //nolint:errcheck // it was only read
	_, _ = io.Copy(io.Discard, io.LimitReader(resp.Body, 4<<10)) // so that the connection is used again
	if resp.StatusCode/100 != 2 {
		return fmt.Errorf("it answered %d", resp.StatusCode)
	}
	return nil
}
