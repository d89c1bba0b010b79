package rules

import (
	"cmp"
	"math"
	"time"

	pb "cloud.google.com/go/cloudtasks/apiv2/cloudtaskspb"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/stele/stele/internal/refuse"
)

// Retention is the age past which a task that fails is not tried again.
const Retention = 31 * 24 * time.Hour

var defaultRetry = &pb.RetryConfig{
	MaxAttempts: 100, MinBackoff: durationpb.New(100 * time.Millisecond), MaxBackoff: durationpb.New(time.Hour), MaxDoublings: 16,
}

// Retry returns config with what it leaves out taken from fallback.
func Retry(config, fallback *pb.RetryConfig) *pb.RetryConfig {
	filled := &pb.RetryConfig{
		MaxAttempts:      cmp.Or(config.GetMaxAttempts(), fallback.GetMaxAttempts()),
		MaxRetryDuration: cmp.Or(config.GetMaxRetryDuration(), fallback.GetMaxRetryDuration()),
		MinBackoff:       cmp.Or(config.GetMinBackoff(), fallback.GetMinBackoff()),
		MaxBackoff:       cmp.Or(config.GetMaxBackoff(), fallback.GetMaxBackoff()),
		MaxDoublings:     cmp.Or(config.GetMaxDoublings(), fallback.GetMaxDoublings()),
	}
	switch { // the bound that is left out gives way to the other
	case filled.MinBackoff.AsDuration() <= filled.MaxBackoff.AsDuration():
	case config.GetMaxBackoff() == nil:
		filled.MaxBackoff = filled.MinBackoff
	default:
		filled.MinBackoff = filled.MaxBackoff
	}
	return filled
}

func checkRetry(c *pb.RetryConfig) error {
	switch {
	case c == nil:
		return nil
	case c.MaxAttempts < -1:
		return refuse.Invalid("retry_config.max_attempts is %d, and must be -1 for no limit, or more", c.MaxAttempts)
	case c.MaxDoublings < 0:
		return refuse.Invalid("retry_config.max_doublings %d is negative", c.MaxDoublings)
	case c.MinBackoff != nil && c.MaxBackoff != nil && c.MinBackoff.AsDuration() > c.MaxBackoff.AsDuration():
		return refuse.Invalid("retry_config.min_backoff %v is above max_backoff %v", c.MinBackoff.AsDuration(), c.MaxBackoff.AsDuration())
	}
	return cmp.Or(checkSpan("max_retry_duration", c.MaxRetryDuration), checkSpan("min_backoff", c.MinBackoff), checkSpan("max_backoff", c.MaxBackoff))
}

func checkSpan(field string, d *durationpb.Duration) error {
	if d != nil && (!d.IsValid() || d.AsDuration() < 0) {
		return refuse.Invalid("retry_config.%s is negative or no valid duration", field)
	}
	return nil
}

// Backoff returns the wait after a number of failed attempts, at least one.
func Backoff(c *pb.RetryConfig, attempts int32) time.Duration {
	least := c.GetMinBackoff().AsDuration()
	if least == 0 {
		return 0
	}
	doublings := min(attempts-1, max(c.GetMaxDoublings(), 0))
	wait := math.Ldexp(float64(least), int(doublings)) * float64(attempts-doublings)
	return time.Duration(min(wait, float64(min(c.GetMaxBackoff().AsDuration(), Retention))))
}

// GivesUp reports whether a task that has failed is not tried again. Each limit that is set must have been reached.
func GivesUp(c *pb.RetryConfig, attempts int32, sinceFirstAttempt, age time.Duration) bool {
	most, longest := c.GetMaxAttempts(), c.GetMaxRetryDuration().AsDuration()
	return age >= Retention || (most > 0 || longest > 0) && attempts >= most && (longest == 0 || sinceFirstAttempt >= longest)
}
