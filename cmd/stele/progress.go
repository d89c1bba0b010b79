package main

import (
	"errors"
	"time"

	"github.com/schollz/progressbar/v3"

	"github.com/stele/stele/datastore/results"
)

// showProgress draws a bar of bytes, a new one for each step.
func (t *tool) showProgress(step string, done, total int64) {
	if step != t.step {
		t.step, t.bar = step, progressbar.NewOptions64(total,
			progressbar.OptionSetDescription(step), progressbar.OptionSetWriter(t.ErrOrStderr()), progressbar.OptionShowBytes(true),
			progressbar.OptionThrottle(time.Second), progressbar.OptionClearOnFinish())
	}
	_ = t.bar.Set64(done) // the work matters more than its display
}

// endProgress clears the bar, so that a result or an error starts on a line of its own. It returns err.
func (t *tool) endProgress(err error) error {
	if t.bar != nil {
		_ = t.bar.Finish() // the work matters more than its display
	}
	return err
}

// showCount is showProgress for entities.
func (t *tool) showCount(step string, done, total int64) {
	if total = max(total, done+1); step != t.step {
		t.step, t.bar = step, progressbar.NewOptions64(total,
			progressbar.OptionSetDescription(results.Printable(step)), progressbar.OptionSetWriter(t.ErrOrStderr()),
			progressbar.OptionShowCount(), progressbar.OptionThrottle(time.Second))
	}
	if total != t.bar.GetMax64() {
		t.bar.ChangeMax64(total)
	}
	t.showProgress(step, done, total)
}

func (t *tool) endCount() {
	if t.bar != nil {
		_ = t.bar.Clear() // the work matters more than its display
		t.step, t.bar = "", nil
	}
}

// poll asks at growing intervals until something is done.
func (t *tool) poll(isDone func() (bool, error)) error {
	defer t.endCount()
	for pause := time.Millisecond; ; pause = min(pause+pause/4, 250*time.Millisecond) {
		if done, err := isDone(); done || err != nil {
			return err
		}
		select {
		case <-time.After(pause):
		case <-t.Context().Done():
			return errors.New("interrupted; the work goes on whenever the store is open")
		}
	}
}
