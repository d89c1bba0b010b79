package main

import (
	"bytes"
	"context"
	"fmt"
	"net"
	"net/http"
	"os/signal"
	"runtime/debug"
	"syscall"

	pb "cloud.google.com/go/cloudtasks/apiv2/cloudtaskspb"
	"google.golang.org/grpc"
)

// relay is the least that can stand between the client and the handler: it stores nothing, and answers when the handler has.
type relay struct {
	pb.UnimplementedCloudTasksServer
	transport *http.Transport
}

func (r relay) CreateTask(ctx context.Context, req *pb.CreateTaskRequest) (*pb.Task, error) {
	task := req.Task.GetHttpRequest()
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, task.GetUrl(), bytes.NewReader(task.GetBody()))
	if err != nil {
		return nil, err
	}
	response, err := r.transport.RoundTrip(request)
	if err != nil {
		return nil, err
	}
	return &pb.Task{}, response.Body.Close()
}

func serveRelay() error {
	debug.SetGCPercent(300) // as in Stele
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	server := grpc.NewServer(grpc.NumStreamWorkers(64))
	pb.RegisterCloudTasksServer(server, relay{transport: &http.Transport{MaxIdleConnsPerHost: 1000, DisableCompression: true}})
	stopping, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	context.AfterFunc(stopping, server.Stop)
	fmt.Println("The relay is serving on", listener.Addr())
	return server.Serve(listener)
}
