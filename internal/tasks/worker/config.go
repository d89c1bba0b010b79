package worker

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/stele/stele/internal/lazy"
	"github.com/stele/stele/internal/tasks/internal/rules"
	"github.com/stele/stele/internal/tasks/scale"
	"github.com/stele/stele/internal/tasks/target"
)

// DefaultService takes the tasks that name no service.
const DefaultService = "default"

// CronFile takes the place of the project for a job of that file, which every service admits.
const CronFile = ""

// The deadlines of App Engine's classes of instance, and the one that Cloud Tasks gives automatic scaling.
const (
	FrontendDeadline  = time.Minute
	BackendDeadline   = 24 * time.Hour
	automaticDeadline = 10 * time.Minute
)

// Config describes a service. It needs a Name, and either a Command or a URL.
type Config struct {
	Name string
	// Command is a program and its arguments. Each instance must serve HTTP on 127.0.0.1:$PORT.
	Command []string
	// Dir is where Command runs, and what a relative program is relative to.
	Dir string
	// Env sets variables for Command, and InheritEnv names more of this process's to pass on.
	Env        map[string]string
	InheritEnv []string
	// URL is the address of instances that something else runs.
	URL string
	// Projects are those whose tasks it takes, or "*" for all. Nil also means all, but is refused on
	// a server with tokens. The jobs of the cron file need no entry.
	Projects []string
	// Scaling defaults to scale.Automatic().
	Scaling scale.Policy
	// Deadline bounds one request. Default 10 minutes with automatic scaling, and otherwise 24 hours.
	Deadline time.Duration
	// StartTimeout is the time to listen and warm up. Default 1 minute.
	StartTimeout time.Duration
	// StopTimeout is the time from being told to stop to being killed. Default 10 seconds.
	StopTimeout time.Duration
}

func (c Config) withDefaults() Config {
	c.Scaling = cmp.Or(c.Scaling, scale.Automatic())
	if c.Scaling.Mode == scale.ModeAutomatic {
		c.Deadline = cmp.Or(c.Deadline, automaticDeadline)
	}
	c.Deadline = cmp.Or(c.Deadline, BackendDeadline)
	c.StartTimeout = cmp.Or(c.StartTimeout, time.Minute)
	c.StopTimeout = cmp.Or(c.StopTimeout, 10*time.Second)
	c.URL = strings.TrimRight(c.URL, "/")
	return c
}

var serviceName = lazy.Regexp(`^[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?$`)

func badSetting(key, format string, args ...any) error {
	return &scale.SettingError{Key: key, Problem: fmt.Sprintf(format, args...)}
}

// Check finds what would keep the service from running. The error is a
// *scale.SettingError if one setting is to blame.
func (c Config) Check(hasTokens bool) error {
	for _, project := range c.Projects {
		if project != target.AnyProject && rules.CheckProject(project) != nil {
			return badSetting("projects", `wants a list of ids, or "*", not %.80q`, project)
		}
	}
	scaling := c.withDefaults().Scaling
	switch {
	case !serviceName().MatchString(c.Name):
		return errors.New("a name has up to 63 lower-case letters, digits and inner hyphens")
	case len(c.Command) == 0 && c.URL == "":
		return errors.New("it needs a command or a url")
	case len(c.Command) > 0 && c.URL != "":
		return badSetting("url", "is for instances that something else runs, and cannot go with command")
	case hasTokens && c.Projects == nil:
		return badSetting("projects", `must say whose tasks it takes, since the server has tokens: a list of ids, "*" for all, or [] for the cron file alone`)
	case c.Deadline < 0 || c.Deadline > BackendDeadline:
		return badSetting("deadline", "must be above zero and at most 24h")
	case c.StartTimeout < 0:
		return badSetting("start-timeout", "must be above zero")
	case c.StopTimeout < 0:
		return badSetting("stop-timeout", "must be above zero")
	case c.URL != "":
		return cmp.Or(c.checkURL(), scaling.Check())
	}
	return cmp.Or(c.checkEnv(), c.checkCommand(), scaling.Check())
}

func (c Config) admits(project string) bool {
	return project == CronFile || c.Projects == nil || slices.Contains(c.Projects, project) || slices.Contains(c.Projects, target.AnyProject)
}

func (c Config) checkURL() error {
	u, err := url.Parse(c.URL)
	if err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Hostname() == "" || u.User != nil || strings.ContainsAny(c.URL, "?#") {
		return badSetting("url", "must look like http://HOST:PORT or https://HOST/PATH, with no user, query or fragment")
	}
	for key, given := range map[string]bool{
		"dir": c.Dir != "", "env": len(c.Env) > 0, "inherit-env": len(c.InheritEnv) > 0, "stop-timeout": c.StopTimeout != 0,
	} {
		if given {
			return badSetting(key, "is for a command, and cannot go with url")
		}
	}
	return nil
}

func (c Config) checkCommand() error {
	if info, err := os.Stat(cmp.Or(c.Dir, ".")); err != nil || !info.IsDir() {
		return badSetting("dir", "%q is not a directory", c.Dir)
	}
	if _, err := c.program(); err != nil {
		return badSetting("command", "cannot be run: %v", err)
	}
	return nil
}

// program finds the file that Command runs.
func (c Config) program() (path string, err error) {
	if path = c.Command[0]; strings.Contains(path, "/") && !filepath.IsAbs(path) {
		if path, err = filepath.Abs(filepath.Join(c.Dir, path)); err != nil {
			return "", err
		}
	}
	return exec.LookPath(path)
}
