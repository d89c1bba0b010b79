package queuefile

import (
	"cmp"
	"time"

	pb "cloud.google.com/go/cloudtasks/apiv2/cloudtaskspb"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/stele/stele/internal/tasks"
	"github.com/stele/stele/internal/yamlfile"
)

// Unlimited is a number of attempts.
const Unlimited = -1

const (
	defaultMinBackoff = 100 * time.Millisecond
	defaultMaxBackoff = time.Hour
	defaultDoublings  = 16

	longestDays = 36500
	longest     = longestDays * 24 * time.Hour
)

// ReadRetries reads retry_parameters, whose two limits begin with "task" in
// queue.yaml and with "job" in cron.yaml. attempts holds if it sets neither.
func ReadRetries(value yamlfile.Value, subject string, attempts int32) *pb.RetryConfig {
	retryLimit, ageLimit := subject+"_retry_limit", subject+"_age_limit"
	given := value.Fields(retryLimit, ageLimit, "min_backoff_seconds", "max_backoff_seconds", "max_doublings")
	config := &pb.RetryConfig{MaxAttempts: attempts, MaxDoublings: readCount(given["max_doublings"], 0, defaultDoublings)}
	config.MaxDoublings = cmp.Or(config.MaxDoublings, tasks.NoDoublings)
	// Retries end when both limits are reached, so one that is left out is reached at once.
	if given[retryLimit].Given() || given[ageLimit].Given() {
		config.MaxAttempts = 1 + readCount(given[retryLimit], 0, 0)
	}
	if age := given[ageLimit]; age.Given() {
		number, unit, ok := readAmount(age, "")
		if nanos := number * float64(unit); ok && nanos >= 1 && nanos <= float64(longest) {
			config.MaxRetryDuration = durationpb.New(time.Duration(nanos))
		} else {
			age.Want("a number above zero and one of s, m, h and d, such as 2d, and at most %dd", longestDays)
		}
	}
	least, most := given["min_backoff_seconds"], given["max_backoff_seconds"]
	minBackoff, maxBackoff := readSeconds(least), readSeconds(most)
	if !most.Given() {
		maxBackoff = max(minBackoff, defaultMaxBackoff)
	}
	if !least.Given() {
		minBackoff = min(maxBackoff, defaultMinBackoff)
	}
	if minBackoff > maxBackoff {
		least.Mistake("min_backoff_seconds is above max_backoff_seconds")
	}
	config.MinBackoff, config.MaxBackoff = durationpb.New(minBackoff), durationpb.New(maxBackoff)
	return config
}

func readSeconds(value yamlfile.Value) time.Duration {
	return time.Duration(value.Float(0, longest.Seconds()) * float64(time.Second)).Round(time.Microsecond)
}
