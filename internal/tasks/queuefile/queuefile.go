// Package queuefile reads App Engine's queue.yaml.
package queuefile

import (
	"math"
	"strconv"
	"strings"
	"time"

	pb "cloud.google.com/go/cloudtasks/apiv2/cloudtaskspb"
	"google.golang.org/grpc/status"

	"github.com/stele/stele/internal/lazy"
	"github.com/stele/stele/internal/tasks/internal/rules"
	"github.com/stele/stele/internal/yamlfile"
)

// defaultBucketSize is App Engine's. Its other defaults are those of Cloud Tasks.
const defaultBucketSize = 5

// Services are the names of the worker services that a target may have.
type Services []string

// Read returns the queues that a file defines, for tasks.Options. An error names the file and the line.
func Read(path string, services Services) ([]*pb.Queue, error) {
	file, err := yamlfile.Read(path)
	if err != nil {
		return nil, err
	}
	top := file.Top("queue", "total_storage_limit", "application")
	top["total_storage_limit"].Mistake("total_storage_limit is not supported, since only the disk limits the tasks that are stored; remove it")
	queues := []*pb.Queue{} // nil would mean that there is no file
	lines := map[string]int{}
	for _, entry := range top["queue"].Items() {
		queue := readQueue(entry, services)
		if earlier := lines[queue.Name]; earlier != 0 {
			entry.Mistake("the queue %q is already defined on line %d", queue.Name, earlier)
		}
		if _, err := rules.Define(queue); err != nil {
			entry.Mistake("%s", status.Convert(err).Message())
		}
		if file.Err() != nil {
			break
		}
		lines[queue.Name], queues = entry.Line(), append(queues, queue)
	}
	if err := file.Err(); err != nil {
		return nil, err
	}
	return queues, nil
}

func readQueue(entry yamlfile.Value, services Services) *pb.Queue {
	given := entry.Fields("name", "rate", "bucket_size", "max_concurrent_requests", "retry_parameters", "target", "mode", "acl")
	queue := &pb.Queue{Name: given["name"].Text()}
	if queue.Name == "" {
		entry.Mistake("the queue has no name")
	} else if rules.CheckQueueID(queue.Name) != nil {
		given["name"].Want("up to 100 letters, digits and hyphens")
	}
	switch mode := given["mode"]; strings.ToLower(mode.Text()) {
	case "push", "":
	case "pull":
		mode.Mistake("mode: pull is not supported, since Cloud Tasks v2 has no pull queues")
	default:
		mode.Want("push")
	}
	given["acl"].Mistake("acl is not supported; tokens say who may use a project's queues")
	if !given["rate"].Given() {
		entry.Mistake("the queue %q has no rate, such as 5/s", queue.Name)
	}
	queue.RateLimits = &pb.RateLimits{
		MaxDispatchesPerSecond:  readRate(given["rate"]),
		MaxBurstSize:            readCount(given["bucket_size"], 1, defaultBucketSize),
		MaxConcurrentDispatches: readCount(given["max_concurrent_requests"], 1, 0),
	}
	if queue.RateLimits.MaxDispatchesPerSecond == 0 {
		queue.State = pb.Queue_PAUSED
	}
	queue.RetryConfig = ReadRetries(given["retry_parameters"], "task", unlimited)
	if target := given["target"]; target.Node() != nil {
		queue.AppEngineRoutingOverride = &pb.AppEngineRouting{Service: services.Check(target, target.Text())}
	}
	return queue
}

// Check returns name, and records a mistake at the value unless it is a service's.
func (s Services) Check(at yamlfile.Value, name string) string {
	for _, service := range s {
		if strings.EqualFold(service, name) {
			return service
		}
	}
	if len(s) == 0 {
		at.Mistake("the target is the worker service %.80q, but the config file has none", name)
	}
	at.Mistake("the target is the worker service %.80q, but the config file has only %s", name, strings.Join(s, ", "))
	return name
}

func readCount(value yamlfile.Value, least int, otherwise int32) int32 {
	if !value.Given() {
		return otherwise
	}
	return int32(value.Int(least, math.MaxInt32-1))
}

var (
	units         = map[string]time.Duration{"s": time.Second, "m": time.Minute, "h": time.Hour, "d": 24 * time.Hour}
	numberAndUnit = lazy.Regexp(`^(\d{1,12}\.?\d*|\.\d+) *(/?) *([smhd])$`)
)

// readAmount reads a number, the separator and a unit of time.
func readAmount(value yamlfile.Value, separator string) (number float64, unit time.Duration, ok bool) {
	parts := numberAndUnit().FindStringSubmatch(strings.ToLower(strings.TrimSpace(value.Text())))
	if parts == nil || parts[2] != separator {
		return 0, 0, false
	}
	number, err := strconv.ParseFloat(parts[1], 64)
	return number, units[parts[3]], err == nil
}

// readRate returns tasks a second.
func readRate(value yamlfile.Value) float64 {
	if value.Text() == "0" {
		return 0
	}
	number, unit, ok := readAmount(value, "/")
	if !ok {
		value.Want("a number, a slash and one of s, m, h and d, such as 5/s; or 0 to pause the queue")
		return 0
	}
	return number / unit.Seconds()
}
