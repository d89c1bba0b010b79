package rules

import (
	"cmp"
	"math"
	"net/url"
	"strings"

	pb "cloud.google.com/go/cloudtasks/apiv2/cloudtaskspb"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/known/fieldmaskpb"

	"github.com/stele/stele/internal/refuse"
)

const (
	defaultRate       = 500
	maxRate           = 1_000_000
	defaultConcurrent = 1000
	maxConcurrent     = 5000
	// NoDoublings stands for 0 in a definition or a schedule, where 0 is the default.
	NoDoublings = -1
)

// NewQueue checks what a caller may set of q, and returns that with its defaults.
// Tokens are refused unless mayOmitTokens.
func NewQueue(q *pb.Queue, mayOmitTokens bool) (*pb.Queue, error) {
	q = proto.CloneOf(q)
	rate, concurrent := q.GetRateLimits().GetMaxDispatchesPerSecond(), q.GetRateLimits().GetMaxConcurrentDispatches()
	switch ratio := q.GetStackdriverLoggingConfig().GetSamplingRatio(); {
	case math.IsNaN(rate) || rate < 0 || rate > maxRate:
		return nil, refuse.Invalid("rate_limits.max_dispatches_per_second %v is not between 0 and %d", rate, maxRate)
	case concurrent < 0 || concurrent > maxConcurrent:
		return nil, refuse.Invalid("rate_limits.max_concurrent_dispatches %d is not between 1 and %d", concurrent, maxConcurrent)
	case math.IsNaN(ratio) || ratio < 0 || ratio > 1:
		return nil, refuse.Invalid("stackdriver_logging_config.sampling_ratio %v is not between 0 and 1", ratio)
	case proto.Size(q) > MaxTaskSize:
		return nil, refuse.Invalid("the queue's settings have %d bytes, and the limit is %d", proto.Size(q), MaxTaskSize)
	}
	if err := cmp.Or(checkKnown(q), checkRetry(q.RetryConfig), checkRouting(q.AppEngineRoutingOverride), checkTarget(q.HttpTarget, mayOmitTokens)); err != nil {
		return nil, err
	}
	rate = cmp.Or(rate, defaultRate)
	q.RateLimits = &pb.RateLimits{
		MaxDispatchesPerSecond: rate, MaxBurstSize: int32(math.Ceil(rate / 5)), MaxConcurrentDispatches: cmp.Or(concurrent, defaultConcurrent),
	}
	q.Name, q.RetryConfig, q.State, q.PurgeTime = "", Retry(q.RetryConfig, defaultRetry), pb.Queue_RUNNING, nil
	if routing := q.AppEngineRoutingOverride; routing != nil {
		routing.Host = ""
	}
	return q, nil
}

// Define is NewQueue for an entry of a queue file, which is named by its id and may also set its burst and pause itself.
func Define(definition *pb.Queue) (*pb.Queue, error) {
	given, burst := proto.CloneOf(definition), definition.GetRateLimits().GetMaxBurstSize()
	isLinear := given.GetRetryConfig().GetMaxDoublings() == NoDoublings
	if isLinear {
		given.RetryConfig.MaxDoublings = 0
	}
	if burst < 0 {
		return nil, refuse.Invalid("the burst size %d is negative", burst)
	}
	q, err := NewQueue(given, false)
	if err = cmp.Or(CheckQueueID(definition.GetName()), err); err != nil {
		return nil, err
	}
	if q.RateLimits.MaxBurstSize = cmp.Or(burst, q.RateLimits.MaxBurstSize); isLinear {
		q.RetryConfig.MaxDoublings = 0
	}
	q.State = cmp.Or(definition.State, q.State)
	return q, nil
}

// Masked returns old with the fields that mask names taken from update. An empty mask names them all.
func Masked(old, update *pb.Queue, mask *fieldmaskpb.FieldMask) (*pb.Queue, error) {
	if len(mask.GetPaths()) == 0 {
		return update, nil
	}
	merged := proto.CloneOf(old)
	for _, path := range mask.Paths {
		if path == "*" {
			return update, nil
		}
		if !copyField(merged.ProtoReflect(), proto.CloneOf(update).ProtoReflect(), path) {
			return nil, refuse.Invalid("update_mask names %.200q, which is no field of a queue", path)
		}
	}
	return merged, nil
}

func copyField(to, from protoreflect.Message, path string) bool {
	name, rest, goesOn := strings.Cut(path, ".")
	switch field := to.Descriptor().Fields().ByName(protoreflect.Name(name)); {
	case field == nil, goesOn && (field.Message() == nil || field.Cardinality() == protoreflect.Repeated):
		return false
	case goesOn && !to.Has(field) && !from.Has(field):
		return copyField(to.NewField(field).Message(), from.Get(field).Message(), rest)
	case goesOn:
		return copyField(to.Mutable(field).Message(), from.Get(field).Message(), rest)
	case from.Has(field):
		to.Set(field, from.Get(field))
	default:
		to.Clear(field)
	}
	return true
}

func checkTarget(t *pb.HttpTarget, mayOmitTokens bool) error {
	if t == nil {
		return nil
	}
	headers := map[string]string{}
	for _, override := range t.HeaderOverrides {
		headers[override.GetHeader().GetKey()] = override.GetHeader().GetValue()
	}
	err := cmp.Or(checkMethod(t.HttpMethod), checkHeaders(headers), checkToken(t.AuthorizationHeader != nil, mayOmitTokens), checkOverride(t.UriOverride))
	if err != nil {
		return refuse.In(err, "http_target")
	}
	return nil
}

func checkOverride(o *pb.UriOverride) error {
	if o == nil {
		return nil
	}
	parsed, err := url.Parse("http://" + o.GetHost())
	switch {
	case o.Host != nil && (err != nil || parsed.Host != *o.Host || parsed.Hostname() == "" || parsed.Port() != ""):
		return refuse.Invalid("uri_override.host %.200q is not a host name alone", *o.Host)
	case o.GetPort() < 0 || o.GetPort() > math.MaxUint16:
		return refuse.Invalid("uri_override.port %d is not between 0 and 65535", o.GetPort())
	case pb.UriOverride_Scheme_name[int32(o.GetScheme())] == "", pb.UriOverride_UriOverrideEnforceMode_name[int32(o.UriOverrideEnforceMode)] == "":
		return refuse.Invalid("uri_override has an unknown scheme or mode")
	}
	if _, err := url.Parse("/" + o.GetPathOverride().GetPath() + "?" + o.GetQueryOverride().GetQueryParams()); err != nil {
		return refuse.Invalid("uri_override has a malformed path or query: %.200v", err)
	}
	return nil
}

// Filter returns the test of a ListQueues filter.
func Filter(text string) (func(*pb.Queue) bool, error) {
	if strings.TrimSpace(text) == "" {
		return func(*pb.Queue) bool { return true }, nil
	}
	if at := strings.IndexAny(text, ":=!"); at >= 0 {
		field, operator := strings.TrimSpace(text[:at]), text[at:at+1]
		if strings.HasPrefix(text[at:], "!=") {
			operator = "!="
		}
		value := strings.Trim(strings.TrimSpace(text[at+len(operator):]), `"`)
		state, isState := pb.Queue_State_value[strings.ToUpper(value)]
		switch {
		case operator == "!" || strings.ContainsAny(value, " \t\"()*"):
		case field == "state" && isState:
			return func(q *pb.Queue) bool { return (q.State == pb.Queue_State(state)) != (operator == "!=") }, nil
		case field == "name" && operator == ":":
			return func(q *pb.Queue) bool { return strings.Contains(q.Name, value) }, nil
		case field == "name":
			return func(q *pb.Queue) bool { return (q.Name == value) != (operator == "!=") }, nil
		}
	}
	return nil, refuse.Invalid(`filter %.200q is not one comparison of state or name by ":", "=" or "!=", as in "state: PAUSED"`, text)
}
