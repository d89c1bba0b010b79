package worker

import (
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stele/stele/internal/tasks/scale"
)

func TestLifecycleRequests(t *testing.T) {
	for name, c := range map[string]struct {
		scaling scale.Policy
		want    []string
	}{
		"manual":    {scale.Manual(1), []string{"/_ah/start", "/_ah/warmup", "/task", "/_ah/stop", "SIGTERM"}},
		"basic":     {scale.Basic(1), []string{"/_ah/start", "/_ah/warmup", "/task", "/_ah/stop", "SIGTERM"}},
		"automatic": {scale.Automatic(), []string{"/_ah/warmup", "/task", "SIGTERM"}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := open(t, workerConfig(t, "plain", c.scaling))
			_, err := f.call("/task")
			must(t, err)
			f.pool.Close()
			if f.wantLogInOrder(c.want...); strings.Count(f.log(), "got ") != len(c.want) {
				t.Errorf("want only %q:\n%s", c.want, f.log())
			}
		})
	}
}

func TestEnvironmentHasNoSecrets(t *testing.T) {
	for _, name := range []string{"STELE_TOKEN", "AWS_SECRET_ACCESS_KEY", "OTEL_EXPORTER_OTLP_HEADERS", "ANYTHING"} {
		t.Setenv(name, "hidden")
	}
	t.Setenv("WANTED", "passed")
	config := workerConfig(t, "plain", scale.Manual(1))
	config.InheritEnv, config.Env["BIGTABLE_EMULATOR_HOST"] = []string{"WANTED"}, "127.0.0.1:2"
	env, err := open(t, config).call("/env")
	must(t, err)
	for _, want := range []string{
		"WANTED=passed", "GAE_SERVICE=default", "GAE_INSTANCE=default-1", "PATH=" + os.Getenv("PATH"),
		"DATASTORE_EMULATOR_HOST=127.0.0.1:1", "BIGTABLE_EMULATOR_HOST=127.0.0.1:2",
	} {
		if !slices.Contains(strings.Split(env, "\n"), want) {
			t.Errorf("no %s", want)
		}
	}
	if strings.Contains(env, "=hidden") {
		t.Error("a secret was passed on")
	}
}

func TestProtectedServerIsNoEmulator(t *testing.T) {
	addr := &net.TCPAddr{IP: net.IPv6loopback, Port: 1}
	got := slices.Concat(Server{Addr: addr, TLS: true}.variables(), Server{Addr: addr, Tokens: true}.variables())
	if want := []string{"STELE_URL=https://[::1]:1", "STELE_URL=http://[::1]:1"}; !slices.Equal(got, want) {
		t.Errorf("got %q", got)
	}
}

func TestFailuresAreExplained(t *testing.T) {
	shell := func(line string) Config {
		return Config{Command: []string{"sh", "-c", line}, Scaling: scale.Manual(1)}
	}
	deaf, unwell := shell("sleep 600"), workerConfig(t, "failing", scale.Performance())
	deaf.StartTimeout, unwell.StartTimeout = 200*time.Millisecond, time.Second
	notAProgram := filepath.Join(t.TempDir(), "script")
	must(t, os.WriteFile(notAProgram, []byte("no interpreter line\n"), 0o700))
	for want, config := range map[string]Config{
		"ended with exit status 7 before it was ready; its last output: no database": shell("echo starting; echo no database >&2; exit 7"),
		"not found":                         shell("./no-such-program"),
		"it must listen on 127.0.0.1:$PORT": deaf,
		"/_ah/warmup: status 500":           unwell,
		"/_ah/start with status 500":        workerConfig(t, "failing", scale.Manual(1)),
		"could not start: fork/exec":        {Command: []string{notAProgram}, Scaling: scale.Manual(1)},
	} {
		t.Run(want, func(t *testing.T) {
			t.Parallel()
			f := open(t, config)
			f.until(want, func(s Status) bool { return strings.Contains(s.Problem, want) && strings.Contains(f.log(), want) })
		})
	}
}

func TestCrashLoopBacksOff(t *testing.T) {
	t.Parallel()
	began := time.Now()
	f := open(t, Config{Command: []string{"false"}, Scaling: scale.Manual(1)})
	f.until("five failures", func(s Status) bool { return s.Failures >= 5 })
	if took, least := time.Since(began), (1+2+4+8)*firstBackoff; took < least {
		t.Errorf("five starts in %v, less than %v", took, least)
	}
	if backoff(1000) != lastBackoff {
		t.Error(backoff(1000))
	}
}

func TestTakenPortIsNamedAndLeft(t *testing.T) {
	t.Parallel()
	config := workerConfig(t, "plain", scale.Manual(1))
	config.Dir = t.TempDir()
	config.Command = []string{"sh", "-c", `echo $PORT >>ports; while [ ! -e taken ]; do sleep 0.05; done; exec "$0"`, self(t)}
	f := open(t, config)
	var port []byte
	f.until("a port", func(Status) bool {
		port, _ = os.ReadFile(filepath.Join(config.Dir, "ports"))
		return len(port) > 0
	})
	stranger, err := net.Listen("tcp", "127.0.0.1:"+strings.TrimSpace(string(port)))
	must(t, err)
	defer stranger.Close()
	must(t, os.WriteFile(filepath.Join(config.Dir, "taken"), nil, 0o600))
	_, err = f.call("/task")
	must(t, err)
	f.until("the message", func(Status) bool { return strings.Contains(f.log(), "another program has taken its port") })
}

func TestClaimedPortsDiffer(t *testing.T) {
	claimed := map[int]bool{}
	for range 200 {
		port, release, err := claimPort()
		must(t, err)
		defer release()
		if claimed[port] {
			t.Fatal(port, "was claimed twice")
		}
		claimed[port] = true
	}
}

func TestBrokenInstanceIsReplaced(t *testing.T) {
	for path, want := range map[string]string{"/crash": "ended with exit status 3", "/deaf": "stopped listening"} {
		t.Run(want, func(t *testing.T) {
			t.Parallel()
			f := open(t, workerConfig(t, "plain", scale.Manual(1)))
			first, err := f.call("/pid")
			must(t, err)
			_, _ = f.call(path)
			f.until("another process", func(Status) bool {
				pid, err := f.call("/pid")
				return err == nil && pid != first
			})
			if problem := f.status().Problem; !strings.Contains(problem, want) {
				t.Error(problem)
			}
		})
	}
}

func TestStubbornWorkerIsKilled(t *testing.T) {
	t.Parallel()
	config := workerConfig(t, "stubborn", scale.Manual(1))
	config.StopTimeout = 200 * time.Millisecond
	f := open(t, config)
	pid, err := f.call("/pid")
	must(t, err)
	f.pool.Close()
	f.wantLogInOrder("did not stop within stop-timeout")
	wantGone(t, pid)
}

// wrappers run $0 as a descendant.
func wrappers() map[string]string {
	all := map[string]string{"child": `"$0"; true`, "grandchild": `sh -c '"$0"; true' "$0" & wait`}
	if _, err := exec.LookPath("setsid"); err == nil && runtime.GOOS == "linux" {
		all["own session"] = `setsid "$0"; true`
	}
	return all
}

func TestWrappedWorkerStopsGracefully(t *testing.T) {
	for name, line := range wrappers() {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			config := workerConfig(t, "plain", scale.Automatic())
			config.Command = []string{"sh", "-c", line, self(t)}
			f := open(t, config)
			pid, err := f.call("/pid")
			must(t, err)
			f.pool.Close()
			f.wantLogInOrder("got SIGTERM", "has stopped")
			wantGone(t, pid)
		})
	}
}

// The end of this process shows to the watchdog as the end of its input.
func TestWatchdogKillsDescendants(t *testing.T) {
	all := wrappers()
	all["orphan"] = `("$0" &); sleep 600`
	for name, line := range all {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			config := workerConfig(t, "stubborn", scale.Manual(1))
			config.Command = []string{"sh", "-c", line, self(t)}
			port, release, err := claimPort()
			must(t, err)
			defer release()
			p, err := startProcess(config, config.environment(Server{}, "", port), slog.New(slog.DiscardHandler))
			must(t, err)
			defer p.kill()
			eventually(t, "the worker to listen", func() bool {
				_, err := get(t.Context(), "http://"+loopback(port))
				return err == nil
			})
			must(t, p.orders.Close())
			eventually(t, "the worker to die", func() bool { return tryPort(port) == nil })
			<-p.exited
		})
	}
}

func wantGone(t *testing.T, pidText string) {
	t.Helper()
	pid, err := strconv.Atoi(pidText)
	must(t, err)
	eventually(t, "the worker to be gone", func() bool {
		stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
		return errors.Is(syscall.Kill(pid, 0), syscall.ESRCH) || strings.Contains(string(stat), ") Z ")
	})
}
