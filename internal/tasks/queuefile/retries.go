package queuefile

import (
	"cmp"
	"time"

	pb "cloud.google.com/go/cloudtasks/apiv2/cloudtaskspb"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/stele/stele/internal/tasks/internal/rules"
	"github.com/stele/stele/internal/yamlfile"
)

const (
	unlimited = -1 // attempts

	longestDays = 36500
	longest     = longestDays * 24 * time.Hour
)

// ReadRetries reads retry_parameters, whose two limits begin with "task" in
// queue.yaml and with "job" in cron.yaml. attempts holds if it sets neither.
func ReadRetries(value yamlfile.Value, subject string, attempts int32) *pb.RetryConfig {
	retryLimit, ageLimit := subject+"_retry_limit", subject+"_age_limit"
	given := value.Fields(retryLimit, ageLimit, "min_backoff_seconds", "max_backoff_seconds", "max_doublings")
	config := &pb.RetryConfig{MaxAttempts: attempts, MinBackoff: readSeconds(given["min_backoff_seconds"]), MaxBackoff: readSeconds(given["max_backoff_seconds"])}
	if config.MaxBackoff != nil && config.MinBackoff.AsDuration() > config.MaxBackoff.AsDuration() {
		given["min_backoff_seconds"].Mistake("min_backoff_seconds is above max_backoff_seconds")
	}
	if doublings := given["max_doublings"]; doublings.Given() {
		config.MaxDoublings = cmp.Or(readCount(doublings, 0, 0), rules.NoDoublings)
	}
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
	return config
}

func readSeconds(value yamlfile.Value) *durationpb.Duration {
	if !value.Given() {
		return nil
	}
	return durationpb.New(time.Duration(value.Float(0, longest.Seconds()) * float64(time.Second)).Round(time.Microsecond))
}
