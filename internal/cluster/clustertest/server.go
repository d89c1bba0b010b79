package clustertest

import (
	"context"
	"errors"
	"io"
	"net/http"
	"os"
	"os/exec"
	"slices"
	"strings"

	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"

	"github.com/stele/stele/internal/bucket/buckettest"
	"github.com/stele/stele/internal/daemon"
)

// Server says how to run one `stele serve` of a cluster.
type Server struct {
	Program string
	// Etcd and S3 are addresses. S3 is needed only by a store that is a bucket.
	Etcd, S3 string
	Store    string
	CacheDir string
	// Listen is a free port if empty.
	Listen           string
	Flags, Variables []string
	Log              io.Writer
}

// Start returns once the server has joined. It does not outlive this process.
func (s Server) Start() (*daemon.Process, error) {
	if s.Listen == "" {
		s.Listen = daemon.Loopback(0)
	}
	if s.S3 == "" {
		s.S3 = daemon.Loopback(1)
	}
	flags := []string{"serve", "--listen", s.Listen, "--etcd", s.Etcd, "--store", s.Store, "--cache-dir", s.CacheDir}
	cmd := exec.Command(s.Program, append(flags, s.Flags...)...)
	cmd.Env = append(append(os.Environ(), buckettest.Environment("http://"+s.S3)...), s.Variables...)
	cmd.Stderr = s.Log
	return daemon.StartGuarded(cmd, "Stele is serving")
}

// Metrics is one reading of a server's or etcd's /metrics.
type Metrics model.Vector

// ReadMetrics asks the server at addr.
func ReadMetrics(ctx context.Context, addr string) (Metrics, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+addr+"/metrics", nil)
	if err != nil {
		return nil, err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return nil, err
	}
	defer func() { _ = response.Body.Close() }()
	decoder := expfmt.SampleDecoder{Dec: expfmt.NewDecoder(response.Body, expfmt.ResponseFormat(response.Header)), Opts: &expfmt.DecodeOptions{}}
	var all Metrics
	for {
		var samples model.Vector
		if err := decoder.Decode(&samples); errors.Is(err, io.EOF) {
			return all, nil
		} else if err != nil {
			return nil, err
		}
		all = append(all, samples...)
	}
}

// Sum adds up the series of that name which have all the labels, each given as NAME=VALUE.
func (m Metrics) Sum(name string, labels ...string) (sum float64) {
	labels = append(labels, model.MetricNameLabel+"="+name)
	for _, sample := range m {
		if !slices.ContainsFunc(labels, func(label string) bool {
			name, value, _ := strings.Cut(label, "=")
			return string(sample.Metric[model.LabelName(name)]) != value
		}) {
			sum += float64(sample.Value)
		}
	}
	return sum
}
