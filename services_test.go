package stele_test

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	taskspb "cloud.google.com/go/cloudtasks/apiv2/cloudtaskspb"

	"github.com/stele/stele"
)

func TestServiceWithAURLWorksInProcessAndKeepsItsDeadline(t *testing.T) {
	cutOff := make(chan struct{}, 1)
	handler := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/endless" {
			<-r.Context().Done()
			select {
			case cutOff <- struct{}{}:
			default:
			}
		}
	}))
	defer handler.Close()
	db, err := stele.Open("", stele.Options{InMemory: true, Services: []stele.Service{{Name: "default", URL: handler.URL, Deadline: 100 * time.Millisecond}}})
	if err != nil {
		t.Fatal(err)
	}
	defer db.Close()
	conn, err := db.Dial()
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	if _, err := taskspb.NewCloudTasksClient(conn).CreateTask(t.Context(), &taskspb.CreateTaskRequest{
		Parent: "projects/p/locations/l/queues/default",
		Task:   &taskspb.Task{MessageType: &taskspb.Task_AppEngineHttpRequest{AppEngineHttpRequest: &taskspb.AppEngineHttpRequest{RelativeUri: "/endless"}}},
	}); err != nil {
		t.Fatal(err)
	}
	select {
	case <-cutOff:
	case <-time.After(time.Minute):
		t.Error("no request came and was cut off")
	}
}

func TestOpenRefusesABadService(t *testing.T) {
	_, err := stele.Open("", stele.Options{InMemory: true, Services: []stele.Service{{Name: "a", Command: []string{"no-such-program"}}}})
	if err == nil || !strings.Contains(err.Error(), `service "a": command cannot be run`) {
		t.Error(err)
	}
}
