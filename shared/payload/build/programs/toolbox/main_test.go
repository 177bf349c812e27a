package main

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
)

func TestCommands(t *testing.T) {
	server := httptest.NewServer(handler("pod-1"))
	defer server.Close()
	stalled := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }))
	defer stalled.Close()
	named := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { _, _ = io.WriteString(w, r.Host) }))
	defer named.Close()
	for _, c := range []struct{ args, out, err string }{
		{args: "get " + server.URL, out: "Hello from pod-1\n"},
		{args: "get " + server.URL + "/client", out: "127.0.0.1\n"},
		{args: "get " + server.URL + "/missing", err: "404"},
		{args: "get " + server.URL + "/bytes?n=-1", err: "400"},
		{args: "get " + server.URL + "/bytes?n=16777217", err: "400"},
		{args: "get -timeout 20ms " + stalled.URL, err: "no answer within 20ms"},
		{args: "get -host web.example " + named.URL, out: "web.example"},
		{args: "lookup 127.0.0.1", out: "127.0.0.1\n"},
		{args: "cat", out: "input"},
		{args: "get", err: "usage"},
		{args: "probe -bytes -1 127.0.0.1:1", err: "usage"},
		{args: "dance", err: "unknown command"},
		{args: "", err: "usage"},
	} {
		var out strings.Builder
		err := run(t.Context(), strings.Fields(c.args), strings.NewReader("input"), &out)
		if out.String() != c.out || (err != nil) != (c.err != "") || err != nil && !strings.Contains(err.Error(), c.err) {
			t.Errorf("%s: got %q, %v; want %q, %q", c.args, &out, err, c.out, c.err)
		}
	}
}

func TestProbeReportsEveryTarget(t *testing.T) {
	good := httptest.NewServer(handler("good"))
	defer good.Close()
	corrupt := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/bytes" {
			_, _ = w.Write(make([]byte, 100001))
			return
		}
		handler("corrupt").ServeHTTP(w, r)
	}))
	defer corrupt.Close()

	var out strings.Builder
	args := []string{"probe", "-bytes", "100001", good.Listener.Addr().String(), corrupt.Listener.Addr().String()}
	if err := run(t.Context(), args, nil, &out); err != nil {
		t.Fatal(err)
	}
	var first, second finding
	decoder := json.NewDecoder(strings.NewReader(out.String()))
	if err := errors.Join(decoder.Decode(&first), decoder.Decode(&second)); err != nil {
		t.Fatal(err)
	}
	if want := (finding{Target: args[3], Host: "good", Client: "127.0.0.1"}); first != want {
		t.Errorf("got %+v, want %+v", first, want)
	}
	if !strings.Contains(second.Error, "differ") {
		t.Errorf("a corrupt body gave %+v", second)
	}
}

func TestServeAnnouncesItselfAndStops(t *testing.T) {
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	reader, writer := io.Pipe()
	done := make(chan error, 1)
	go func() {
		err := run(ctx, []string{"serve", "-listen", "127.0.0.1:0"}, nil, writer)
		done <- errors.Join(err, writer.Close())
	}()
	line, err := bufio.NewReader(reader).ReadString('\n')
	if err != nil {
		t.Fatal(<-done)
	}
	_, address, _ := strings.Cut(strings.TrimSpace(line), " is serving on ")
	if _, err := fetch(ctx, "http://"+address, "", defaultTimeout); err != nil {
		t.Error(err)
	}
	stop()
	if err := <-done; err != nil {
		t.Error(err)
	}
}
