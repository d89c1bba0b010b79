// Command worker takes App Engine tasks at /work, and records each in Datastore.
// It uses Google's Datastore client and nothing of Stele's. From the repository's root:
//
//	stele serve --config examples/worker/stele.yaml
package main

import (
	"cmp"
	"context"
	"flag"
	"log"
	"net"
	"net/http"
	"os"
	"os/signal"
	"strconv"
	"syscall"
	"time"

	"cloud.google.com/go/datastore"
)

var (
	project = flag.String("project", "p", "the Datastore project")
	loading = flag.Duration("loading", 0, "how long to pretend to load")
	work    = flag.Duration("work", 100*time.Millisecond, "how long to pretend to work on a task")
)

// done is the record of a task.
type done struct {
	Service  string
	Instance string  `datastore:",noindex"`
	Waited   float64 `datastore:",noindex"` // seconds from when it was due
}

func main() {
	log.SetFlags(0) // Stele's log adds the time
	flag.Parse()
	if os.Getenv("PORT") == "" || os.Getenv("DATASTORE_EMULATOR_HOST") == "" {
		log.Fatal("PORT and DATASTORE_EMULATOR_HOST are not both set; let stele serve run this")
	}
	if err := run(); err != nil {
		log.Fatal(err)
	}
}

func run() error {
	client, err := datastore.NewClient(context.Background(), *project)
	if err != nil {
		return err
	}
	http.HandleFunc("GET /_ah/warmup", func(http.ResponseWriter, *http.Request) { time.Sleep(*loading) })
	http.HandleFunc("POST /work", func(w http.ResponseWriter, r *http.Request) {
		if err := handle(client, r); err != nil {
			log.Print(err)
			http.Error(w, err.Error(), http.StatusInternalServerError) // the task is tried again
		}
	})

	server := &http.Server{Addr: net.JoinHostPort("127.0.0.1", os.Getenv("PORT"))}
	failed := make(chan error)
	go func() { failed <- server.ListenAndServe() }()
	told := make(chan os.Signal, 1)
	signal.Notify(told, syscall.SIGTERM)
	select {
	case err := <-failed:
		return err
	case <-told:
		log.Print("stopping")
		return cmp.Or(server.Shutdown(context.Background()), client.Close())
	}
}

func handle(client *datastore.Client, r *http.Request) error {
	due, err := strconv.ParseFloat(r.Header.Get("X-AppEngine-TaskETA"), 64)
	if err != nil {
		return err
	}
	record := done{Service: os.Getenv("GAE_SERVICE"), Instance: os.Getenv("GAE_INSTANCE"), Waited: float64(time.Now().UnixMicro())/1e6 - due}
	time.Sleep(*work)
	// A task may come twice. With its name as the key, that does no harm.
	name := r.Header.Get("X-AppEngine-QueueName") + "/" + r.Header.Get("X-AppEngine-TaskName")
	_, err = client.Put(r.Context(), datastore.NameKey("Done", name, nil), &record)
	return err
}
