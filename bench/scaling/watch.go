package main

import (
	"context"
	"io"
	"net/http"
	"regexp"
	"strconv"
	"time"
)

const samplePeriod = 10 * time.Millisecond

// sample is a service at some time from the start of the spike.
type sample struct {
	at              time.Duration
	instances       int // in any state
	instanceSeconds float64
}

var series = regexp.MustCompile(`(?m)^stele_worker_(instances|instance_seconds_total)\{service="(\w+)".*\} (\S+)$`)

// watch reads the server's metrics for a period, and returns the samples of each service.
func watch(ctx context.Context, addr string, period time.Duration) (map[string][]sample, error) {
	samples := map[string][]sample{}
	for began := time.Now(); time.Since(began) < period; time.Sleep(samplePeriod) {
		page, err := get(ctx, "http://"+addr+"/metrics")
		if err != nil {
			return nil, err
		}
		at, now := time.Since(began), map[string]sample{}
		for _, match := range series.FindAllStringSubmatch(page, -1) {
			value, err := strconv.ParseFloat(match[3], 64)
			if err != nil {
				return nil, err
			}
			s := now[match[2]]
			if s.at = at; match[1] == "instances" {
				s.instances += int(value)
			} else {
				s.instanceSeconds = value
			}
			now[match[2]] = s
		}
		for service, s := range now {
			samples[service] = append(samples[service], s)
		}
	}
	return samples, nil
}

func get(ctx context.Context, url string) (string, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return "", err
	}
	request.Header.Set("Accept-Encoding", "identity")
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return "", err
	}
	defer func() { _ = response.Body.Close() }()
	page, err := io.ReadAll(response.Body)
	return string(page), err
}
