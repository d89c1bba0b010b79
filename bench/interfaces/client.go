package main

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os/exec"
	"regexp"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"github.com/stele/stele"
	"github.com/stele/stele/bench/internal/timing"
)

// client reaches a store through one interface.
type client struct {
	via  via
	db   *stele.DB // nil unless the store is open in this process
	conn *grpc.ClientConn
	addr string
	web  http.RoundTripper
	// tape, unless it is nil, is given every gRPC response.
	tape *tape
}

// method is a call of one of Google's APIs, as each interface names it.
type method[Req, Resp proto.Message] struct {
	name string
	// One of unary and stream is its form in the library.
	unary  func(*stele.DB, context.Context, Req) (Resp, error)
	stream func(*stele.DB, context.Context, Req, func(Resp) error) error
	// rest gives its URL, and its body unless it is a GET.
	rest func(Req) (string, proto.Message)
}

func unary[Layer any, Req, Resp proto.Message](name string, layer func(*stele.DB) Layer, serve func(Layer, context.Context, Req) (Resp, error)) method[Req, Resp] {
	return method[Req, Resp]{name: name, unary: func(db *stele.DB, ctx context.Context, req Req) (Resp, error) { return serve(layer(db), ctx, req) }}
}

func streaming[Layer any, Req, Resp proto.Message](name string, layer func(*stele.DB) Layer, serve func(Layer, context.Context, Req, func(Resp) error) error) method[Req, Resp] {
	return method[Req, Resp]{name: name, stream: func(db *stele.DB, ctx context.Context, req Req, send func(Resp) error) error {
		return serve(layer(db), ctx, req, send)
	}}
}

func (m method[Req, Resp]) at(rest func(Req) (string, proto.Message)) method[Req, Resp] {
	m.rest = rest
	return m
}

func (method[Req, Resp]) newResponse() (resp Resp) {
	return resp.ProtoReflect().Type().New().Interface().(Resp)
}

func (m method[Req, Resp]) call(t *turn, req Req) (resp Resp, err error) {
	if t.via == library {
		return m.unary(t.db, t.ctx, req)
	}
	if resp = m.newResponse(); t.via == overGRPC {
		t.tape.begin()
		return resp, cmp.Or(t.conn.Invoke(t.ctx, m.name, req, resp), t.tape.addMessage(resp))
	}
	marshal, unmarshal, contentType := proto.Marshal, proto.Unmarshal, "application/x-protobuf"
	if t.via == overJSON {
		marshal, unmarshal, contentType = protojson.Marshal, protojson.Unmarshal, "application/json"
	}
	verb, body := http.MethodGet, []byte(nil)
	url, message := m.rest(req)
	if message != nil {
		verb = http.MethodPost
		if body, err = marshal(message); err != nil {
			return resp, err
		}
	}
	if body, err = t.fetch(verb, url, contentType, body); err != nil {
		return resp, err
	}
	return resp, unmarshal(body, resp)
}

// do is call for a response that says nothing.
func (m method[Req, Resp]) do(t *turn, req Req) error {
	_, err := m.call(t, req)
	return err
}

func (m method[Req, Resp]) each(t *turn, req Req, visit func(Resp) error) error {
	if t.via == library {
		return m.stream(t.db, t.ctx, req, visit)
	}
	t.tape.begin()
	stream, err := t.conn.NewStream(t.ctx, &grpc.StreamDesc{ServerStreams: true}, m.name)
	if err != nil {
		return err
	}
	for err = stream.SendMsg(req); err == nil; {
		resp := m.newResponse()
		if err = stream.RecvMsg(resp); errors.Is(err, io.EOF) {
			return nil
		} else if err == nil {
			err = cmp.Or(t.tape.addMessage(resp), visit(resp))
		}
	}
	return err
}

func (t *turn) fetch(verb, url, contentType string, body []byte) ([]byte, error) {
	req, err := http.NewRequestWithContext(t.ctx, verb, "http://"+t.addr+url, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	req.Header.Set("Content-Type", contentType)
	resp, err := t.web.RoundTrip(req)
	if err != nil {
		return nil, err
	}
	body, err = io.ReadAll(resp.Body)
	if err = cmp.Or(err, resp.Body.Close()); err == nil && resp.StatusCode != http.StatusOK {
		err = fmt.Errorf("%s: %s: %.300q", url, resp.Status, body)
	}
	return body, err
}

// stele runs a command on the turn's store. The words of the first argument come before the others.
func (t *turn) stele(words string, args ...string) (said output) {
	args = append(strings.Fields(words), args...)
	switch t.via {
	case withData:
		args = append(args, "--data", t.closed())
	case withAddr:
		args = append(args, "--addr", t.addr)
	}
	var stdout, stderr bytes.Buffer
	cmd := exec.CommandContext(t.ctx, t.binary, args...)
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	if err := cmd.Start(); err != nil {
		return output{err: err}
	}
	// What wait(2) reports would be this process's peak, which the child had until its exec.
	ended := make(chan error)
	go func() { ended <- cmd.Wait() }()
	for samples := time.Tick(3 * time.Millisecond); ; {
		select {
		case <-samples:
			peak, _ := timing.PeakMiB(cmd.Process.Pid) // it may just have ended
			t.peakMiB = max(t.peakMiB, peak)
		case err := <-ended:
			if err != nil {
				err = fmt.Errorf("%s: %w: %s", cmd, err, &stderr)
			}
			return output{stdout.Bytes(), err}
		}
	}
}

type output struct {
	text []byte
	err  error
}

// says checks the output against a pattern, in which each %d stands for one of the numbers.
func (o output) says(format string, numbers ...int) error {
	for _, number := range numbers {
		format = strings.Replace(format, "%d", fmt.Sprint(number), 1)
	}
	if o.err == nil && !regexp.MustCompile(format).Match(o.text) {
		return fmt.Errorf("no %q in %.400q", format, o.text)
	}
	return o.err
}

func (o output) repeats(text string, times int) error {
	return cmp.Or(o.err, expect("times that the output has "+text, bytes.Count(o.text, []byte(text)), times))
}

// until polls a job that runs in the background.
func until(done func() (bool, error)) error {
	for {
		if ok, err := done(); ok || err != nil {
			return err
		}
		time.Sleep(time.Millisecond)
	}
}
