package main

import (
	"context"
	"io"
	"os"
	"reflect"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stele/stele"
	"github.com/stele/stele/internal/tasks/scale"
)

const servicesFile = `services:
  default:
    command: [sh, -c, "true"]
    env: {Mode: 1}
    inherit-env: [A, B]
    preset: performance
    max-instances: 30
    deadline: frontend
    projects: [shop, "*"]
  reports:
    command: exec ./reports
    dir: /
    scaling: basic
    idle-timeout: 1m
    max-concurrent-requests: 1
    deadline: 2h
    start-timeout: 5m
    stop-timeout: 1m
  mail:
    url: http://127.0.0.1:1
    scaling: manual
    instances: 3
    projects: []
`

func TestConfigFileServices(t *testing.T) {
	fast, onDemand := stele.PerformanceScaling(), stele.BasicScaling(10)
	fast.MaxInstances, onDemand.IdleTimeout, onDemand.Concurrency = 30, time.Minute, 1
	want := []stele.Service{{
		Name: "default", Command: []string{"sh", "-c", "true"}, Env: map[string]string{"Mode": "1"}, InheritEnv: []string{"A", "B"},
		Scaling: fast, Deadline: time.Minute, Projects: []string{"shop", "*"},
	}, {
		Name: "reports", Command: []string{"/bin/sh", "-c", "exec ./reports"}, Dir: "/", Scaling: onDemand,
		Deadline: 2 * time.Hour, StartTimeout: 5 * time.Minute, StopTimeout: time.Minute,
	}, {Name: "mail", URL: "http://127.0.0.1:1", Scaling: stele.ManualScaling(3), Projects: []string{}}}
	for _, text := range []string{servicesFile, "\ufeff" + strings.ReplaceAll(servicesFile, "\n", "\r\n")} {
		if got, err := parseServe(t, text); err != nil || !reflect.DeepEqual(got.config.services, want) {
			t.Errorf("got %+v, %v", got.config.services, err)
		}
	}
}

func TestConfigFileBoundsThatAreLeftOutMakeRoom(t *testing.T) {
	for _, preset := range []string{"", "preset: performance,", "preset: cost,"} {
		for _, bound := range []string{
			"min-idle-instances: 20", "max-idle-instances: 1", "min-instances: 20", "max-instances: 1", "min-pending-latency: 1m", "max-pending-latency: 1ms",
		} {
			got, err := parseServe(t, "services: {a: {command: x, "+preset+bound+"}}")
			if err != nil {
				t.Fatal(preset, bound, err)
			}
			if warnings := scale.Warnings(got.config.services[0].Scaling, scale.Load{}); len(warnings) > 0 {
				t.Error(preset, bound, warnings)
			}
		}
	}
}

func TestConfigFileSpellingsOfFlags(t *testing.T) {
	got, err := parseServe(t, "STELE_SPLIT_SIZE: 1000\nemulator: yes\nallow-host: [a, b]\nallow-origin: []\nMemory: 1 GiB\n")
	if err != nil || got.splitSize != 1000 || !got.emulator || got.allowHosts != "a,b," || got.memory != 1<<30 {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestConfigFileMistakesHaveTheirLine(t *testing.T) {
	const service = "services:\n  a:\n    command: x\n    "
	for config, want := range map[string]string{
		"\nmemroy: 1GiB":                      `line 2: unknown key "memroy"`,
		"\nmemory: lots":                      `line 2: memory is "lots": want a size`,
		"\nmemory:":                           "line 2: memory has no value",
		"\nmemory: [1GB, 2GB]":                "line 2: memory must be a single value",
		"memory: 1GB\nSTELE_MEMORY: 2GB":      "line 2: memory is given twice",
		"\nemulator: maybe":                   `line 2: emulator is "maybe"; want true or false`,
		"\ndrain-time: 5":                     `line 2: drain-time is "5"; want a time with its unit`,
		"\ndrain-time: 0s":                    "line 2: drain-time: --drain-time must be above zero",
		"\ntokens:":                           "line 2: tokens: --tokens is empty",
		"\n\tdata: x":                         "line 2: ",
		"services:\n  - a":                    "line 2: expected",
		service + "\ntokens: t":               `line 2: service "a": projects must say whose tasks`,
		service + "projects: a, b":            `line 4: service "a": projects wants a list`,
		"services:\n  a:":                     `line 2: service "a": it needs a command or a url`,
		"services:\n  My_App: {command: x}":   `line 2: service "My_App": a name has`,
		"services:\n  a:\n    command: [./x]": `line 3: service "a": command cannot be run`,
		"services:\n  a:\n    url: ftp://x":   `line 3: service "a": url must look like`,

		service + "url: http://127.0.0.1:1":                          "line 4: service \"a\": url is for",
		service + "dir: absent":                                      `line 4: service "a": dir "absent" is not a directory`,
		service + "env: {PORT: 80}":                                  "line 4: service \"a\": env cannot set PORT",
		service + "max_instances: 1":                                 `line 4: unknown key "max_instances"`,
		service + "max-instances: 0":                                 `line 4: max-instances is "0"; want a whole number from 1`,
		service + "max-instances:":                                   "line 4: max-instances has no value",
		service + "instances: 2":                                     "line 4: instances does not go with automatic scaling",
		service + "scaling: auto":                                    "line 4: scaling is",
		service + "preset: cheap":                                    "line 4: preset is",
		service + "deadline: never":                                  "line 4: deadline is",
		service + "deadline: 25h":                                    "line 4: service \"a\": deadline must",
		service + "stop-timeout: 0s":                                 "line 4: stop-timeout is",
		service + "max-pending-latency: 30":                          "line 4: max-pending-latency is",
		service + "min-idle-instances: 3\n    max-idle-instances: 2": "line 4: service \"a\": min-idle-instances must be from 0 to 2",
	} {
		if _, err := parseServe(t, config); err == nil || !strings.Contains(err.Error(), "stele.yaml: "+want) {
			t.Errorf("%q: got %v, want %q", config, err, want)
		}
	}
}

func TestConfigFileMistakesThatShowAtTheStartHaveTheirLine(t *testing.T) {
	t.Chdir(t.TempDir())
	for _, setting := range []string{
		"listen: 127.0.0.1", "listen: 127.0.0.1:99999", "tokens: absent.txt", "index-file: absent.yaml", "tls-cert: absent.pem",
		"otlp-endpoint: nowhere", "memory: 1KiB", "data: stele.yaml", "allow-origin: nowhere", "transfer-dir: stele.yaml/below",
	} {
		if err := os.WriteFile("stele.yaml", []byte("log-level: error\n"+setting), 0o600); err != nil {
			t.Fatal(err)
		}
		cmd := newServeCommand()
		cmd.SetArgs([]string{"--config", "stele.yaml"})
		if !strings.HasPrefix(setting, "listen") {
			cmd.SetArgs([]string{"--config", "stele.yaml", "--listen", "127.0.0.1:0"})
		}
		cmd.SetOut(io.Discard)
		cmd.SetErr(io.Discard)
		ended, cancel := context.WithCancel(t.Context())
		cancel() // so that a server which does start stops
		if err := cmd.ExecuteContext(ended); err == nil || !strings.HasPrefix(err.Error(), "stele.yaml: line 2: ") {
			t.Errorf("%s: got %v", setting, err)
		}
	}
}

func FuzzConfigFile(f *testing.F) {
	f.Add(servicesFile)
	f.Add("memory: 1GiB\nallow-host: [a, b]\n")
	hasLine := regexp.MustCompile(`stele\.yaml: line \d+: `)
	f.Fuzz(func(t *testing.T, config string) {
		if _, err := parseServe(t, config); err != nil && !hasLine.MatchString(err.Error()) {
			t.Error(err)
		}
	})
}
