package upstream

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"strings"
	"sync"
	"time"
)

// Progress is how far a run is. It is for show: the suite may drop a notice, and the report counts.
type Progress struct {
	// Line tells of the test that has just ended.
	Line                  string
	Passed, Failed, Total int
}

// tally adds up the notices of the suite's processes, each of which counts only its own tests.
type tally struct {
	mu     sync.Mutex
	now    Progress
	report func(Progress)
}

func (t *tally) ServeHTTP(_ http.ResponseWriter, r *http.Request) {
	var notice struct {
		Message string `json:"msg"`
		Total   int    `json:"total"`
	}
	if json.NewDecoder(r.Body).Decode(&notice) != nil {
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.now.Total = max(t.now.Total, notice.Total)
	switch verdict, name, _ := strings.Cut(notice.Message, " "); verdict {
	case "PASSED":
		t.now.Passed++
		t.now.Line = "passed: " + name
	case "FAILED":
		t.now.Failed++
		t.now.Line = "FAILED: " + name
	default:
		return
	}
	t.report(t.now)
}

// listen takes the suite's notices at the URL that it returns.
func listen(ctx context.Context, report func(Progress)) (url string, stop func(), err error) {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", "127.0.0.1:0")
	if err != nil {
		return "", nil, fmt.Errorf("cannot listen for progress: %w", err)
	}
	path, mux := "/"+rand.Text(), http.NewServeMux()
	mux.Handle("POST "+path, &tally{report: report})
	server := &http.Server{Handler: mux, ReadTimeout: 10 * time.Second}
	var serving sync.WaitGroup
	// A fault here costs only the progress.
	serving.Go(func() { _ = server.Serve(listener) })
	return "http://" + listener.Addr().String() + path, func() {
		_ = server.Shutdown(context.WithoutCancel(ctx))
		serving.Wait()
	}, nil
}
