// Package cron reads App Engine's cron.yaml, and runs its jobs as tasks.
package cron

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"strings"
	"time"
	_ "time/tzdata" // a container may have no zones of its own

	pb "cloud.google.com/go/cloudtasks/apiv2/cloudtaskspb"

	"github.com/stele/stele/internal/tasks/internal/rules"
	"github.com/stele/stele/internal/tasks/queuefile"
	"github.com/stele/stele/internal/yamlfile"
)

const maxJobs = 1000

// Job is an entry of cron.yaml.
type Job struct {
	// ID names the job's records. It follows from the target, URL, schedule and zone.
	ID          string `json:"id"`
	Description string `json:"description"`
	Target      string `json:"target"`
	URL         string `json:"url"`
	Schedule    string `json:"schedule"`
	Timezone    string `json:"timezone"`

	times   Schedule
	retries *pb.RetryConfig
}

// Read returns the jobs of a file. An error names the file and the line.
func Read(path string, services queuefile.Services) ([]Job, error) {
	file, err := yamlfile.Read(path)
	if err != nil {
		return nil, err
	}
	var jobs []Job
	lines := map[string]int{}
	for _, entry := range file.Top("cron", "application")["cron"].Items() {
		job := readJob(entry, services)
		if earlier := lines[job.ID]; earlier != 0 {
			entry.Mistake("the job on line %d has the same url, target and schedule", earlier)
		}
		if len(jobs) == maxJobs {
			entry.Mistake("a file cannot have more than %d jobs", maxJobs)
		}
		if file.Err() != nil {
			break
		}
		lines[job.ID], jobs = entry.Line(), append(jobs, job)
	}
	if err := file.Err(); err != nil {
		return nil, err
	}
	return jobs, nil
}

func readJob(entry yamlfile.Value, services queuefile.Services) Job {
	given := entry.Fields("url", "schedule", "description", "timezone", "target", "retry_parameters")
	job := Job{
		Description: given["description"].Text(),
		URL:         given["url"].Text(),
		Schedule:    strings.Join(strings.Fields(given["schedule"].Text()), " "),
		Timezone:    cmp.Or(given["timezone"].Text(), "UTC"),
		retries:     queuefile.ReadRetries(given["retry_parameters"], "job", 1),
	}
	for _, key := range []string{"url", "schedule"} {
		if !given[key].Given() {
			entry.Mistake("the job has no %s", key)
		}
	}
	if !rules.IsRelativeURI(job.URL) {
		given["url"].Want("a path of the worker service without spaces or dot segments, such as /tasks/summary")
	}
	zone, err := time.LoadLocation(job.Timezone)
	if err != nil || zone == time.Local { // the servers of a cluster may differ in theirs
		given["timezone"].Want("a name from the zoneinfo database with its capitals, such as America/New_York")
		zone = time.UTC
	}
	if job.times, err = Parse(job.Schedule, zone); err != nil {
		given["schedule"].Mistake("schedule is %.200q: %v", job.Schedule, err)
	}
	if target := given["target"]; target.Node() != nil {
		job.Target = services.Check(target, target.Text())
	} else {
		job.Target = services.Check(entry, "default")
	}
	job.ID = job.id()
	return job
}

// id does not change with the way in which the schedule is spelled.
func (j Job) id() string {
	s := j.times
	hash := sha256.Sum256(fmt.Appendf(nil, "%q %q %q %d %t %d %d %d %d %d %d",
		j.Target, j.URL, j.Timezone, s.interval, s.afterEnd, s.from, s.to, s.months, s.monthDays, s.weeks, s.weekdays))
	return hex.EncodeToString(hash[:8])
}
