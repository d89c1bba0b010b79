package main

import (
	"cmp"
	"fmt"
	"strconv"

	pb "cloud.google.com/go/cloudtasks/apiv2/cloudtaskspb"
	"google.golang.org/protobuf/proto"

	"github.com/stele/stele"
)

const (
	location   = "projects/" + project + "/locations/local"
	mainQueue  = location + "/queues/main"
	spareQueue = location + "/queues/spare"
	// taskURL is never called, since the queues are paused.
	taskURL = "http://127.0.0.1:1/"
)

var taskBytes = proto.Size(taskOf(taskName(0)))

var (
	createQueue = unary(pb.CloudTasks_CreateQueue_FullMethodName, (*stele.DB).Tasks, (*stele.Tasks).CreateQueue)
	pauseQueue  = unary(pb.CloudTasks_PauseQueue_FullMethodName, (*stele.DB).Tasks, (*stele.Tasks).PauseQueue)
	purgeQueue  = unary(pb.CloudTasks_PurgeQueue_FullMethodName, (*stele.DB).Tasks, (*stele.Tasks).PurgeQueue).
			at(func(req *pb.PurgeQueueRequest) (string, proto.Message) { return "/v2/" + req.GetName() + ":purge", req })
	createTask = unary(pb.CloudTasks_CreateTask_FullMethodName, (*stele.DB).Tasks, (*stele.Tasks).CreateTask).
			at(func(req *pb.CreateTaskRequest) (string, proto.Message) {
			return "/v2/" + req.GetParent() + "/tasks", req
		})
	createTasks = unary(pb.CloudTasks_BatchCreateTasks_FullMethodName, (*stele.DB).Tasks, (*stele.Tasks).BatchCreateTasks).
			at(func(req *pb.BatchCreateTasksRequest) (string, proto.Message) {
			return "/v2/" + req.GetParent() + "/tasks:batchCreate", req
		})
	getTask = unary(pb.CloudTasks_GetTask_FullMethodName, (*stele.DB).Tasks, (*stele.Tasks).GetTask).
		at(func(req *pb.GetTaskRequest) (string, proto.Message) { return "/v2/" + req.GetName(), nil })
	listTasks = unary(pb.CloudTasks_ListTasks_FullMethodName, (*stele.DB).Tasks, (*stele.Tasks).ListTasks).
			at(func(req *pb.ListTasksRequest) (string, proto.Message) {
			return fmt.Sprintf("/v2/%s/tasks?pageSize=%d", req.GetParent(), req.GetPageSize()), nil
		})
)

var taskFeatures = []feature{
	{name: "get", vias: rests, sizes: one, effect: gets, run: func(t *turn) error {
		name := taskName(t.pick(0))
		task, err := getTask.call(t, &pb.GetTaskRequest{Name: name})
		return cmp.Or(err, expect("name", task.GetName(), name))
	}},
	{name: "list", vias: all, sizes: []int{10, 1000}, effect: scans,
		run: func(t *turn) error { return listsTasks(t, mainQueue, t.n) },
		command: func(t *turn) error {
			return t.stele("tasks list main"+projectFlag, "--limit", strconv.Itoa(t.n)).repeats(taskURL, t.n)
		}},
	{name: "list the queues", vias: []via{withData, withAddr}, sizes: one, effect: gets, command: func(t *turn) error {
		return t.stele("tasks list --json"+projectFlag).says(`"waiting": ?%d\b`, t.items)
	}},
	{name: "create", vias: rests, sizes: one, effect: writes, run: func(t *turn) error {
		task, err := createTask.call(t, &pb.CreateTaskRequest{Parent: mainQueue, Task: taskOf("")})
		return cmp.Or(err, expect("URL", task.GetHttpRequest().GetUrl(), taskURL))
	}},
	{name: "create 100", vias: rests, sizes: []int{100}, effect: writes, before: func(*turn) error { return nil }, // few runs, lest the queue outgrow its store
		run: func(t *turn) error { return addTasks(t, mainQueue, t.n, unnamed) }},
	{name: "purge a full queue", vias: all, sizes: one, effect: writes,
		before:  func(t *turn) error { return addTasks(t, spareQueue, t.items, unnamed) },
		run:     func(t *turn) error { return purgeQueue.do(t, &pb.PurgeQueueRequest{Name: spareQueue}) },
		command: func(t *turn) error { return t.stele("tasks purge spare --yes" + projectFlag).err },
		confirm: func(t *turn) error { return listsTasks(t, spareQueue, 0) }},
}

func taskName(i int) string { return mainQueue + "/tasks/task-" + strconv.Itoa(i) }
func unnamed(int) string    { return "" }

func taskOf(name string) *pb.Task {
	return &pb.Task{Name: name, MessageType: &pb.Task_HttpRequest{HttpRequest: &pb.HttpRequest{Url: taskURL, Body: []byte(letters(1, 100))}}}
}

func addTasks(t *turn, queue string, n int, name func(int) string) error {
	return inBatches(n, 100, func(first, end int) error {
		req, created := &pb.BatchCreateTasksRequest{Parent: queue}, &pb.BatchCreateTasksResponse{}
		for i := first; i < end; i++ {
			req.Requests = append(req.Requests, &pb.CreateTaskRequest{Task: taskOf(name(i))})
		}
		done, err := createTasks.call(t, req)
		return cmp.Or(err, done.GetResponse().UnmarshalTo(created), expect("tasks", len(created.GetTasks()), end-first))
	})
}

func loadTasks(t *turn) (err error) {
	for _, queue := range []string{mainQueue, spareQueue} {
		err = cmp.Or(err, createQueue.do(t, &pb.CreateQueueRequest{Parent: location, Queue: &pb.Queue{Name: queue}}),
			pauseQueue.do(t, &pb.PauseQueueRequest{Name: queue}))
	}
	if err != nil {
		return err
	}
	return addTasks(t, mainQueue, t.n, taskName)
}

func listsTasks(t *turn, queue string, want int) error {
	page, err := listTasks.call(t, &pb.ListTasksRequest{Parent: queue, PageSize: int32(min(t.n, 1000))})
	return cmp.Or(err, expect("tasks", len(page.GetTasks()), want))
}
