package cluster

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// refused expects that a call and a gathering both fail, and name the cause.
func (r *rig) refused(s *server, group string, code codes.Code, cause string) {
	r.Helper()
	ctx, cancel := context.WithTimeout(r.ctx, patience)
	defer cancel()
	_, err := s.Locate(ctx, group)
	for _, err := range []error{err, s.Gather(ctx, func(name string) bool { return name == group }, func() error { return nil })} {
		if status.Code(err) != code || !strings.Contains(err.Error(), cause) {
			r.Fatalf("%s gave %v, want %v with %q", group, err, code, cause)
		}
	}
}

func (r *rig) awaitCure(s *server, group string) {
	r.Helper()
	r.eventually(group+" is served", func() bool { _, err := r.get(s, group, "k"); return err == nil })
}

func TestOneBadGroupKeepsNoOtherOutOfService(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	doomed := r.start()
	r.create(doomed, "lost", 1)
	lost := r.objects("manifests")[0]
	r.create(doomed, "t", 8)
	r.must(os.Rename(r.dir+lost, r.dir+"/aside"))
	doomed.crash()
	var cured atomic.Bool
	picky := func(n *Node) {
		n.Register(Layer{Prefix: "t", Adopt: func(groups []string) error {
			if slices.Contains(groups, "t5") && !cured.Load() {
				return errors.New("the layer refuses")
			}
			return nil
		}})
	}
	heir := r.start(picky)
	r.eventually("the sound groups have arrived", func() bool { return heir.events.arrivals.Load() == 7 })
	other := r.start(picky)
	for _, s := range []*server{heir, other} {
		r.refused(s, "lost0", codes.DataLoss, lost)
		r.refused(s, "t5", codes.Unavailable, "the layer refuses")
	}

	started := time.Now()
	if heir.HandOver(); time.Since(started) >= 2*r.config.Lease {
		t.Error("the hand-over waited for a group that cannot move")
	}
	r.must(heir.stop())
	<-other.Departed(heir.id)
	r.refused(other, "lost0", codes.DataLoss, lost)

	cured.Store(true)
	r.must(os.Rename(r.dir+"/aside", r.dir+lost))
	r.awaitCure(other, "t5")
	r.awaitCure(other, "lost0")
	v, err := loadView(r.ctx, other.client, other.prefix)
	if r.must(err); len(v.faults) > 0 {
		t.Errorf("etcd still has %v", v.faults)
	}
}

func TestADamagedLogIsNotReadAgainForEachGroup(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	doomed := r.start()
	const groups = 100
	r.must(r.create(doomed, "t", groups)[0].Set([]byte("k"), []byte("v")))
	doomed.crash()
	segment := r.dir + r.objects("log")[0]
	sound, err := os.ReadFile(segment)
	r.must(errors.Join(err, os.WriteFile(segment, make([]byte, len(sound)), 0o600)))
	heir := r.start()
	r.eventually("the takeover fails", func() bool { return heir.events.failures.Load() >= groups })
	if gets := heir.store.Requests().Gets; gets > groups/2 || heir.events.arrivals.Load() > 0 {
		t.Errorf("%d reads, and %d groups serve without their log", gets, heir.events.arrivals.Load())
	}
	r.must(os.WriteFile(segment, sound, 0o600))
	r.awaitCure(heir, "t0")
	r.expect(heir, "t0", "k", "v")
}

func TestALostSegmentDoesNotPassForTheEndOfItsLog(t *testing.T) {
	t.Parallel()
	const segments = 8
	for name, c := range map[string]struct {
		lost   []int
		edited bool
	}{
		"the first":                   {lost: []int{0}},
		"one in the middle":           {lost: []int{2}},
		"all that an edit knew about": {lost: []int{0, 1, 2, 3, 4, 5, 6, 7}, edited: true},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			doomed := r.start()
			for i := range segments {
				r.set(doomed, "g", "k", fmt.Sprint(i))
			}
			if c.edited {
				r.create(doomed, "t", 1)
			}
			doomed.crash()
			log := r.objects("log")
			for _, i := range c.lost {
				r.must(os.Remove(r.dir + log[i]))
			}
			r.refused(r.start(), "g", codes.DataLoss, log[c.lost[0]])
		})
	}
}
