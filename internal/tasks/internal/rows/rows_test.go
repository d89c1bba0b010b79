package rows_test

import (
	"fmt"
	"testing"
	"time"

	pb "cloud.google.com/go/cloudtasks/apiv2/cloudtaskspb"
	"google.golang.org/protobuf/proto"

	"github.com/stele/stele/internal/tasks/internal/rows"
)

const number rows.QueueNumber = 0x0102030405060708

func TestFormatStays(t *testing.T) {
	task, _ := (&rows.Task{Message: &pb.Task{DispatchCount: 3}, Due: 9, IsNamed: true, Executions: 2, LastStatus: 404, Schedule: "s"}).Encode()
	queue, _ := (&rows.Queue{ID: "q", Location: "l", Config: &pb.Queue{State: pb.Queue_PAUSED}}).Encode()
	got := fmt.Sprintf("%x %x %x %x %x %x %s %s", number.QueueKey(), number.CountKey(), number.TaskKey("a"), number.NameKey("a"),
		number.DueKey(rows.Duty{Due: 9, ID: "a"}), task, queue, rows.Run{At: 1, Task: "t", Ended: 2, Status: 200}.Encode())
	const want = "710102030405060708 630102030405060708 74010203040506070861 6e010203040506070861 640102030405060708000000000000000961 " +
		`0000000000000009010000000201940001733803 {"id":"q","location":"l","config":"KAI="} {"at":1,"task":"t","ended":2,"status":200}`
	if got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
}

func TestOnlyNamesAndOperationsExpire(t *testing.T) {
	expired := rows.Behavior().Expiry(time.UnixMicro(10))
	for key, want := range map[string]bool{
		string(number.NameKey("a")): true, string(rows.OperationKey("a")): true, string(number.TaskKey("a")): false, string(number.CountKey()): false,
	} {
		for until, isPast := range map[rows.Micros]bool{10: true, 11: false} {
			if got := expired([]byte(key), func() []byte { return rows.Number(until) }); got != (want && isPast) {
				t.Errorf("%q until %d: %v", key, until, got)
			}
		}
	}
}

func FuzzRows(f *testing.F) {
	task, _ := (&rows.Task{Message: &pb.Task{DispatchCount: 3}, Schedule: "s"}).Encode()
	f.Add(task)
	f.Fuzz(func(t *testing.T, value []byte) {
		_, _, _ = rows.ParseQueue(number.QueueKey(), value)
		_, _ = rows.ParseRun(value)
		_, _ = rows.ParseDueKey(value)
		task, err := rows.ParseTask(value)
		if err != nil {
			return
		}
		encoded, _ := task.Encode()
		if again, err := rows.ParseTask(encoded); err != nil || !proto.Equal(again.Message, task.Message) || again.Due != task.Due || again.Schedule != task.Schedule {
			t.Errorf("%+v became %+v, %v", task, again, err)
		}
	})
}
