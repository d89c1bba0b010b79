package rules_test

import (
	"math"
	"testing"
	"time"

	pb "cloud.google.com/go/cloudtasks/apiv2/cloudtaskspb"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/stele/stele/internal/tasks/internal/rules"
)

func TestBackoffDoesNotOverflow(t *testing.T) {
	config := &pb.RetryConfig{MinBackoff: durationpb.New(1), MaxBackoff: durationpb.New(math.MaxInt64), MaxDoublings: math.MaxInt32}
	for _, attempts := range []int32{64, 2000, math.MaxInt32} {
		if wait := rules.Backoff(config, attempts); wait != rules.Retention {
			t.Errorf("after %d attempts: %v", attempts, wait)
		}
	}
}

func FuzzNamesAndFilters(f *testing.F) {
	f.Add("projects/example.com:p/locations/l/queues/q/tasks/t")
	f.Add(`state != "PAUSED"`)
	f.Fuzz(func(t *testing.T, text string) {
		for _, level := range []rules.Level{rules.Location, rules.Queue, rules.Task} {
			if name, err := rules.ParseName(text, level); err == nil && name.String() != text {
				t.Errorf("%q is read as %v", text, name)
			}
		}
		if matches, err := rules.Filter(text); err == nil {
			matches(&pb.Queue{})
		}
	})
}

func FuzzWhatIsAcceptedIsAcceptedAgain(f *testing.F) {
	f.Add([]byte("\x1a\x0a\x0a\x08http://a"))
	f.Fuzz(func(t *testing.T, wire []byte) {
		now, task, queue := time.Unix(1e9, 0), &pb.Task{}, &pb.Queue{}
		_, _ = proto.Unmarshal(wire, task), proto.Unmarshal(wire, queue) // a part is as good
		if once, _, err := rules.NewTask(task, now, true); err == nil && len(wire) < rules.MaxTaskSize/2 {
			if twice, _, err := rules.NewTask(once, now, true); !proto.Equal(once, twice) {
				t.Errorf("%v became %v, %v", once, twice, err)
			}
		}
		if once, err := rules.NewQueue(queue, true); err == nil && len(wire) < rules.MaxTaskSize/2 {
			if twice, err := rules.NewQueue(once, true); !proto.Equal(once, twice) {
				t.Errorf("%v became %v, %v", once, twice, err)
			}
		}
	})
}
