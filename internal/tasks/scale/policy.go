package scale

import (
	"fmt"
	"time"
)

// Mode is one of App Engine's three kinds of scaling.
type Mode string

// The modes.
const (
	ModeAutomatic Mode = "automatic" // follows pending latency, and keeps idle instances within bounds
	ModeBasic     Mode = "basic"     // starts an instance for any request that finds no place
	ModeManual    Mode = "manual"    // keeps MaxInstances
)

// The bounds of a Policy's counts.
const (
	MostInstances   = 1000
	MostConcurrency = 10000
)

// Policy says how a service scales. Start from one of the functions that return one.
type Policy struct {
	Mode Mode
	// Concurrency is how many requests one instance takes at a time.
	Concurrency int
	// MaxInstances is the most instances, and with ModeManual their fixed count.
	MaxInstances int
	// IdleTimeout is how long an instance that no minimum keeps may go without a request.
	IdleTimeout time.Duration

	// The rest is for ModeAutomatic alone.

	MinInstances int
	// MinIdle instances are kept beside those at work. Those above MaxIdle stop after Cooldown.
	MinIdle, MaxIdle int
	Cooldown         time.Duration
	// A wait below MinPending adds no instance, and one of MaxPending always does.
	MinPending, MaxPending time.Duration
}

// Automatic is the default policy, between Performance and Cost.
func Automatic() Policy {
	return Policy{
		Mode: ModeAutomatic, Concurrency: 10, MaxInstances: 10, IdleTimeout: 15 * time.Minute,
		MaxIdle: 2, Cooldown: 10 * time.Second, MinPending: 30 * time.Millisecond, MaxPending: time.Second,
	}
}

// Performance keeps warm instances, and adds more after a short wait.
func Performance() Policy {
	p := Automatic()
	p.MinIdle, p.MaxIdle, p.MaxPending = 2, 4, 100*time.Millisecond
	return p
}

// Cost keeps few idle instances, and lets requests wait for those that exist.
func Cost() Policy {
	p := Automatic()
	p.MaxIdle, p.MinPending, p.MaxPending = 1, 2*time.Second, 5*time.Second
	return p
}

// Basic starts up to most instances on demand.
func Basic(most int) Policy {
	return Policy{Mode: ModeBasic, Concurrency: Automatic().Concurrency, MaxInstances: most, IdleTimeout: 5 * time.Minute}
}

// Manual keeps a fixed count of instances.
func Manual(instances int) Policy {
	return Policy{Mode: ModeManual, Concurrency: Automatic().Concurrency, MaxInstances: instances}
}

// SettingError is a bad setting, named as in the config file.
type SettingError struct{ Key, Problem string }

func (e *SettingError) Error() string { return e.Key + " " + e.Problem }

// Check returns a *SettingError if Decide cannot follow the policy.
func (p Policy) Check() error {
	count := "max-instances"
	if p.Mode == ModeManual {
		count = "instances"
	}
	within := func(most any) string { return fmt.Sprintf("must be from 0 to %v", most) }
	for _, rule := range []struct {
		holds        bool
		key, problem string
	}{
		{p.Mode == ModeAutomatic || p.Mode == ModeBasic || p.Mode == ModeManual, "scaling", "must be automatic, basic or manual"},
		{1 <= p.Concurrency && p.Concurrency <= MostConcurrency, "max-concurrent-requests", fmt.Sprint("must be from 1 to ", MostConcurrency)},
		{1 <= p.MaxInstances && p.MaxInstances <= MostInstances, count, fmt.Sprint("must be from 1 to ", MostInstances)},
		{p.Mode == ModeManual || p.IdleTimeout > 0, "idle-timeout", "must be above zero"},
		{0 <= p.MinInstances && p.MinInstances <= p.MaxInstances, "min-instances", within(p.MaxInstances) + ", which is max-instances"},
		{0 <= p.MaxIdle && p.MaxIdle <= MostInstances, "max-idle-instances", within(MostInstances)},
		{0 <= p.MinIdle && p.MinIdle <= p.MaxIdle, "min-idle-instances", within(p.MaxIdle) + ", which is max-idle-instances"},
		{p.MinIdle <= p.MaxInstances, "min-idle-instances", within(p.MaxInstances) + ", which is max-instances"},
		{p.Mode != ModeAutomatic || p.Cooldown > 0, "cooldown", "must be above zero"},
		{p.Mode != ModeAutomatic || p.MaxPending > 0, "max-pending-latency", "must be above zero"},
		{0 <= p.MinPending && p.MinPending <= p.MaxPending, "min-pending-latency", within(p.MaxPending) + ", which is max-pending-latency"},
	} {
		if !rule.holds {
			return &SettingError{rule.key, rule.problem}
		}
	}
	return nil
}

// Warnings names the settings that are known to scale badly, alone or under load.
// The same cause always gives the same text.
func Warnings(p Policy, load Load) []string {
	if p.Mode != ModeAutomatic {
		return nil
	}
	var warnings []string
	warn := func(when bool, format string, args ...any) {
		if when {
			warnings = append(warnings, fmt.Sprintf(format, args...))
		}
	}
	warn(p.MaxIdle-p.MinIdle <= p.MaxIdle/4,
		"min-idle-instances (%d) and max-idle-instances (%d) are close, so small changes in load start and stop instances", p.MinIdle, p.MaxIdle)
	warn(p.MaxPending-p.MinPending <= p.MaxPending/4,
		"min-pending-latency (%v) and max-pending-latency (%v) are close, so instances start even for a backlog that is about to clear",
		p.MinPending, p.MaxPending)
	warn(p.MinIdle == p.MaxInstances, "min-idle-instances equals max-instances (%d), so the count never changes: use manual scaling", p.MinIdle)
	warn(p.MinIdle == 0 && load.Loading > p.MaxPending,
		"an instance takes longer to load than max-pending-latency (%v): shorten its start, or set min-idle-instances", p.MaxPending)
	warn(load.Waited > p.MaxPending && load.Busy >= p.MaxInstances,
		"requests wait longer than max-pending-latency (%v) with all of max-instances (%d) at work", p.MaxPending, p.MaxInstances)
	return warnings
}
