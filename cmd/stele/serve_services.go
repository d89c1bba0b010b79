package main

import (
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/stele/stele"
	"github.com/stele/stele/internal/tasks/scale"
	"github.com/stele/stele/internal/yamlfile"
)

var (
	serviceKeys = []string{
		"command", "dir", "env", "inherit-env", "url", "projects", "deadline", "start-timeout", "stop-timeout", "scaling", "max-concurrent-requests",
	}
	scalingKeys = map[scale.Mode][]string{
		scale.ModeManual: {"instances"},
		scale.ModeBasic:  {"max-instances", "idle-timeout"},
		scale.ModeAutomatic: {
			"preset", "min-instances", "max-instances", "min-idle-instances", "max-idle-instances",
			"min-pending-latency", "max-pending-latency", "cooldown", "idle-timeout",
		},
	}
	anyScalingKey = slices.Concat(scalingKeys[scale.ModeManual], scalingKeys[scale.ModeAutomatic])
)

// serviceFields are the values of one service in the config file, by key.
type serviceFields map[string]yamlfile.Value

func readServices(value yamlfile.Value, hasTokens bool) (services []stele.Service) {
	for _, pair := range value.Pairs() {
		fields := serviceFields(pair.Value.Fields(slices.Concat(serviceKeys, anyScalingKey)...))
		service := fields.service(pair.Key.Text())
		if err := service.Check(hasTokens); err != nil {
			place := pair.Key
			if bad, ok := errors.AsType[*scale.SettingError](err); ok && fields[bad.Key].Given() {
				place = fields[bad.Key]
			}
			place.Mistake("service %.80q: %v", service.Name, err)
		}
		services = append(services, service)
	}
	return services
}

func (f serviceFields) service(name string) stele.Service {
	for _, key := range slices.Concat(serviceKeys, anyScalingKey) {
		if value := f[key]; !value.Given() && key != "env" {
			value.Mistake("%s has no value", key)
		}
	}
	service := stele.Service{Name: name, Dir: f["dir"].Text(), URL: f["url"].Text(), Scaling: f.scaling()}
	if command := f["command"]; command.IsList() {
		service.Command = texts(command)
	} else if line := command.Text(); strings.TrimSpace(line) != "" {
		service.Command = []string{"/bin/sh", "-c", line}
	}
	service.InheritEnv = texts(f["inherit-env"])
	if f["projects"].Given() { // an empty list is not nil
		service.Projects = append([]string{}, texts(f["projects"])...)
	}
	for _, variable := range f["env"].Pairs() {
		if service.Env == nil {
			service.Env = map[string]string{}
		}
		service.Env[variable.Key.Text()] = variable.Value.Text()
	}
	service.StartTimeout, service.StopTimeout = aboveZero(f["start-timeout"]), aboveZero(f["stop-timeout"])
	switch deadline := strings.ToLower(f["deadline"].Text()); {
	case deadline == "frontend":
		service.Deadline = stele.FrontendDeadline
	case deadline == "backend":
		service.Deadline = stele.BackendDeadline
	case !strings.ContainsAny(deadline, "0123456789"):
		f["deadline"].Want("frontend, backend or a time such as 5m")
	default:
		service.Deadline = aboveZero(f["deadline"])
	}
	return service
}

func (f serviceFields) scaling() stele.Scaling {
	p := f.baseScaling()
	for _, key := range anyScalingKey {
		if !slices.Contains(scalingKeys[p.Mode], key) {
			f[key].Mistake("%s does not go with %s scaling, which takes %s", key, p.Mode, strings.Join(scalingKeys[p.Mode], ", "))
		}
	}
	for _, count := range []struct {
		key         string
		to          *int
		least, most int
	}{
		{"max-concurrent-requests", &p.Concurrency, 1, scale.MostConcurrency},
		{"instances", &p.MaxInstances, 1, scale.MostInstances},
		{"max-instances", &p.MaxInstances, 1, scale.MostInstances},
		{"min-instances", &p.MinInstances, 0, scale.MostInstances},
		{"min-idle-instances", &p.MinIdle, 0, scale.MostInstances},
		{"max-idle-instances", &p.MaxIdle, 0, scale.MostInstances},
	} {
		if f[count.key].Given() {
			*count.to = f[count.key].Int(count.least, count.most)
		}
	}
	for _, period := range []struct {
		key string
		to  *time.Duration
	}{{"min-pending-latency", &p.MinPending}, {"max-pending-latency", &p.MaxPending}, {"cooldown", &p.Cooldown}, {"idle-timeout", &p.IdleTimeout}} {
		if f[period.key].Given() {
			*period.to = f[period.key].Duration()
		}
	}
	if p.Mode == scale.ModeAutomatic {
		f.makeRoom(&p)
	}
	return p
}

func (f serviceFields) baseScaling() stele.Scaling {
	switch strings.ToLower(f["scaling"].Text()) {
	case "manual":
		return stele.ManualScaling(1)
	case "basic":
		return stele.BasicScaling(stele.AutomaticScaling().MaxInstances)
	case "automatic", "":
	default:
		f["scaling"].Want("automatic, basic or manual")
	}
	switch strings.ToLower(f["preset"].Text()) {
	case "performance":
		return stele.PerformanceScaling()
	case "cost":
		return stele.CostScaling()
	case "":
	default:
		f["preset"].Want("performance or cost")
	}
	return stele.AutomaticScaling()
}

// makeRoom moves each bound that the file leaves out well clear of those that it gives.
func (f serviceFields) makeRoom(p *stele.Scaling) {
	leftOut := func(key string) bool { return !f[key].Given() }
	if leftOut("max-instances") {
		p.MaxInstances = min(max(p.MaxInstances, 2*p.MinInstances, 2*p.MinIdle), scale.MostInstances)
	}
	if leftOut("min-idle-instances") {
		p.MinIdle = min(p.MinIdle, p.MaxIdle/2, p.MaxInstances/2)
	}
	if leftOut("max-idle-instances") {
		p.MaxIdle = min(max(p.MaxIdle, 2*p.MinIdle), scale.MostInstances)
	}
	if leftOut("min-pending-latency") {
		p.MinPending = min(p.MinPending, p.MaxPending/2)
	}
	if leftOut("max-pending-latency") {
		p.MaxPending = max(p.MaxPending, 2*p.MinPending)
	}
}

func aboveZero(value yamlfile.Value) time.Duration {
	period := value.Duration()
	if period == 0 {
		value.Want("a time above zero")
	}
	return period
}

func texts(value yamlfile.Value) (all []string) {
	if !value.Given() {
		return nil
	}
	for _, item := range oneOrList(value) {
		if all = append(all, item.Text()); !item.Given() {
			item.Mistake("an item of %s has no value; put it in quotes", item.Key())
		}
	}
	return all
}
