package worker

import (
	"context"
	"fmt"
	"io"
	"log"
	"log/slog"
	"net"
	"net/http"
	"os"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stele/stele/internal/tasks/scale"
)

const patience = time.Minute

// The test binary is also the worker, which behaves as ROLE says.
func TestMain(m *testing.M) {
	if role := os.Getenv("ROLE"); role != "" {
		log.Fatal(actAsWorker(role))
	}
	os.Exit(m.Run())
}

func actAsWorker(role string) error {
	terminated := make(chan os.Signal, 1)
	signal.Notify(terminated, syscall.SIGTERM)
	go func() {
		if <-terminated; role != "stubborn" {
			time.Sleep(50 * time.Millisecond) // by when a wrapper has died
			fmt.Println("got SIGTERM")
			os.Exit(0)
		}
	}()
	listener, err := net.Listen("tcp", "127.0.0.1:"+os.Getenv("PORT"))
	if err != nil {
		return err
	}
	server := &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		fmt.Println("got", r.URL.Path)
		switch {
		case role == "failing":
			w.WriteHeader(http.StatusInternalServerError)
		case r.URL.Path == "/env":
			fmt.Fprint(w, strings.Join(os.Environ(), "\n"))
		case r.URL.Path == "/pid":
			fmt.Fprint(w, os.Getpid())
		case r.URL.Path == "/crash":
			os.Exit(3)
		case r.URL.Path == "/deaf":
			_ = listener.Close()
		default:
			http.NotFound(w, r)
		}
	})}
	_ = server.Serve(listener)
	time.Sleep(10 * patience)
	return nil
}

func self(t *testing.T) string {
	t.Helper()
	path, err := os.Executable()
	must(t, err)
	return path
}

func workerConfig(t *testing.T, role string, scaling scale.Policy) Config {
	return Config{Command: []string{self(t)}, Env: map[string]string{"ROLE": role}, Scaling: scaling, StopTimeout: patience}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

type fixture struct {
	*Service
	t       *testing.T
	pool    *Pool
	logFile string
}

func open(t *testing.T, config Config) fixture {
	t.Helper()
	logFile, err := os.Create(filepath.Join(t.TempDir(), "log"))
	must(t, err)
	config.Name = DefaultService
	pool, err := New([]Config{config}, false, slog.New(slog.NewTextHandler(logFile, nil)))
	must(t, err)
	t.Cleanup(func() {
		if pool.Close(); t.Failed() {
			text, _ := os.ReadFile(logFile.Name())
			t.Logf("%s", text)
		}
		must(t, logFile.Close())
	})
	pool.Start(Server{Addr: &net.TCPAddr{IP: net.IPv4zero, Port: 1}})
	service, err := pool.Service("p", "")
	must(t, err)
	return fixture{service, t, pool, logFile.Name()}
}

func (f fixture) log() string {
	text, err := os.ReadFile(f.logFile)
	must(f.t, err)
	return string(text)
}

func (f fixture) wantLogInOrder(parts ...string) {
	f.t.Helper()
	rest := f.log()
	for _, part := range parts {
		var found bool
		if _, rest, found = strings.Cut(rest, part); !found {
			f.t.Fatalf("the log lacks %q, of %q", part, parts)
		}
	}
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !holds(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("waited in vain for", what)
		}
	}
}

func (f fixture) until(what string, holds func(Status) bool) (status Status) {
	f.t.Helper()
	eventually(f.t, what, func() bool {
		status = f.status()
		return holds(status)
	})
	return status
}

func (f fixture) acquire() *Slot {
	f.t.Helper()
	ctx, cancel := context.WithTimeout(f.t.Context(), patience)
	defer cancel()
	slot, err := f.AcquireSince(ctx, time.Now())
	must(f.t, err)
	return slot
}

func (f fixture) call(path string) (body string, err error) {
	f.t.Helper()
	slot := f.acquire()
	defer func() { slot.Release(err) }()
	response, err := (&http.Client{Transport: lifecycle}).Get(slot.URL + path)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	return string(text), err
}
