package stele

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/stele/stele/datastore"
	"github.com/stele/stele/internal/tasks/cron"
	"github.com/stele/stele/internal/tasks/queuefile"
)

// DefaultCronProject is that of Options.
const DefaultCronProject = "cron"

func (p *process) readTaskFiles(o Options) (err error) {
	var services queuefile.Services
	for _, service := range o.Services {
		services = append(services, service.Name)
	}
	if o.QueueFile != "" {
		if p.tasksOptions.Queues, err = queuefile.Read(o.QueueFile, services); err != nil {
			return err
		}
	}
	if o.CronFile == "" && o.CronProject != "" {
		return errors.New("--cron-project needs a --cron-file")
	} else if o.CronFile == "" || o.ReadOnly {
		return nil
	}
	if err := (datastore.Database{Project: o.cronProject()}).Check(); err != nil {
		return fmt.Errorf("--cron-project: %w", err)
	}
	p.cronJobs, err = cron.Read(o.CronFile, services)
	return err
}

func (o Options) cronProject() string { return cmp.Or(o.CronProject, DefaultCronProject) }
