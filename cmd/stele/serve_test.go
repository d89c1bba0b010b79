package main

import (
	"bufio"
	"context"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"
)

func TestConsoleURL(t *testing.T) {
	for _, c := range []struct {
		ip    string
		isTLS bool
		want  string
	}{
		{"127.0.0.1", false, "http://127.0.0.1:8086/console/"},
		{"::1", false, "http://[::1]:8086/console/"},
		{"0.0.0.0", false, "http://localhost:8086/console/"},
		{"::", true, "https://localhost:8086/console/"},
	} {
		if got := consoleURL(&net.TCPAddr{IP: net.ParseIP(c.ip), Port: 8086}, c.isTLS); got != c.want {
			t.Errorf("on %s the console is at %s, want %s", c.ip, got, c.want)
		}
	}
}

func TestServeSaysWhereItsConsoleIs(t *testing.T) {
	ctx, stop := context.WithCancel(t.Context())
	printed, out := io.Pipe()
	cmd := newServeCommand()
	cmd.SetOut(out)
	cmd.SetArgs([]string{"--data", t.TempDir(), "--listen", "127.0.0.1:0"})
	go func() { out.CloseWithError(cmd.ExecuteContext(ctx)) }()
	defer func() {
		stop()
		if _, err := io.Copy(io.Discard, printed); err != nil {
			t.Error(err)
		}
	}()

	lines := bufio.NewScanner(printed)
	lines.Scan()
	first := lines.Text()
	lines.Scan()
	console := "http://" + first[strings.LastIndexByte(first, ' ')+1:] + "/console/"
	if !strings.HasPrefix(first, "Stele is serving ") || lines.Text() != "The console is at "+console {
		t.Fatalf("the server printed %q and %q", first, lines.Text())
	}
	response, err := http.Get(console)
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	if kind := response.Header.Get("Content-Type"); response.StatusCode != http.StatusOK || !strings.HasPrefix(kind, "text/html") {
		t.Errorf("%s answers %s with %s", console, response.Status, kind)
	}
}
