package scale

import (
	"flag"
	"fmt"
	"testing"
	"time"

	"github.com/stele/stele/internal/scripted"
)

// A script has lines of "NAME -field=value...", which choose a policy, and of
// "load -field=value...". The indented lines below each are its answer.
func TestScripts(t *testing.T) {
	scripted.Run(t, func() func([]string) []string {
		var p Policy
		return func(words []string) (answer []string) {
			var load Load
			if words[0] == "load" {
				load = parseLoad(t, words[1:])
				d := Decide(p, load)
				answer = append(answer, fmt.Sprintf("%d: %s", d.Desired, d.Reason))
			} else if p = parsePolicy(t, words[0], words[1:]); p.Check() != nil {
				return []string{"error: " + p.Check().Error()}
			}
			for _, warning := range Warnings(p, load) {
				answer = append(answer, "warning: "+warning)
			}
			return answer
		}
	})
}

func parsePolicy(t *testing.T, name string, args []string) Policy {
	p := map[string]Policy{"automatic": Automatic(), "performance": Performance(), "cost": Cost(), "basic": Basic(3), "manual": Manual(3)}[name]
	parse(t, args,
		map[string]*int{"concurrency": &p.Concurrency, "min": &p.MinInstances, "max": &p.MaxInstances, "min-idle": &p.MinIdle, "max-idle": &p.MaxIdle},
		map[string]*time.Duration{"min-pending": &p.MinPending, "max-pending": &p.MaxPending, "cooldown": &p.Cooldown, "idle-timeout": &p.IdleTimeout},
		nil)
	return p
}

func parseLoad(t *testing.T, args []string) (l Load) {
	parse(t, args,
		map[string]*int{"busy": &l.Busy, "starting": &l.Starting, "running": &l.Running, "pending": &l.Pending},
		map[string]*time.Duration{"waited": &l.Waited, "latency": &l.Latency, "loading": &l.Loading},
		&l.Idle)
	return l
}

func parse(t *testing.T, args []string, counts map[string]*int, periods map[string]*time.Duration, idle *[]time.Duration) {
	flags := flag.NewFlagSet("", flag.ContinueOnError)
	for name, count := range counts {
		flags.IntVar(count, name, *count, "")
	}
	for name, period := range periods {
		flags.DurationVar(period, name, *period, "")
	}
	flags.Func("idle", "", func(text string) error {
		period, err := time.ParseDuration(text)
		*idle = append(*idle, period)
		return err
	})
	if err := flags.Parse(args); err != nil || flags.NArg() > 0 {
		t.Fatal(args, err)
	}
}
