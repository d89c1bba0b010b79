package gate

import (
	"context"
	"errors"
	"log/slog"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/stele/stele/internal/trace"
)

type noHeaders struct{}

func (noHeaders) First(string) string { return "" }
func (noHeaders) All(string) []string { return nil }

func newGate() *Gate { return New(Config{Logger: slog.New(slog.DiscardHandler)}) }

func enter(t *testing.T, g *Gate, class Class, r Request) (*Pass, error) {
	t.Helper()
	p := new(Pass)
	if err := g.Open(t.Context(), p, g.Add(Spec{Method: "a.B.C", Class: class}), noHeaders{}); err != nil {
		t.Fatal(err)
	}
	return p, p.Enter(r)
}

func TestOnlyFrontendCallsEndAfterAMinute(t *testing.T) {
	for name, c := range map[string]struct {
		class  Class
		before func(*Pass)
		ends   bool
	}{
		"frontend":  {Frontend, func(*Pass) {}, true},
		"backend":   {Backend, func(*Pass) {}, false},
		"long":      {Frontend, func(p *Pass) { time.Sleep(time.Second); _ = trace.Yield(p) }, false},
		"streaming": {Frontend, func(p *Pass) { trace.Begin(p, trace.Client).End() }, false},
	} {
		synctest.Test(t, func(t *testing.T) {
			p, _ := enter(t, newGate(), c.class, Request{})
			defer p.Finish(codes.OK)
			c.before(p)
			derived, cancel := context.WithTimeout(p, time.Hour)
			defer cancel()
			began := time.Now()
			<-derived.Done()
			if ended := time.Since(began) == frontendDeadline; ended != c.ends || errors.Is(p.Err(), context.DeadlineExceeded) != c.ends {
				t.Errorf("a %s call had %v after %v", name, p.Err(), time.Since(began))
			}
		})
	}
}

func TestDrainAdmitsOnlyTransactionsAndWaitsForThem(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g, began := newGate(), time.Now()
		g.Drain(t.Context(), func() int { return int(max(time.Second-time.Since(began), 0)) })
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		if g.Drain(ctx, func() int { return 1 }); time.Since(began).Round(time.Second/10) != 2*time.Second {
			t.Errorf("draining took %v", time.Since(began))
		}
		for _, c := range []struct {
			class Class
			id    string
			want  codes.Code
		}{{Frontend, "", codes.Unavailable}, {Backend, "", codes.Unavailable}, {Frontend, "id", codes.OK}, {Exempt, "", codes.OK}} {
			p, err := enter(t, g, c.class, Request{Transaction: []byte(c.id)})
			if p.Finish(c.want); status.Code(err) != c.want {
				t.Errorf("%+v got %v", c, err)
			}
		}
	})
}

func TestAStepInsideACallNeedsNoSecondPlace(t *testing.T) {
	g := newGate()
	p, _ := enter(t, g, Frontend, Request{})
	_, done := g.Turn(p, "")
	during := g.Queue.Stats()
	done()
	p.Finish(codes.OK)
	if after := g.Queue.Stats(); during.Running != 1 || during.Calls != 2 || after.Running+after.Calls != 0 {
		t.Errorf("during the step %+v, and after the call %+v", during, after)
	}
}
