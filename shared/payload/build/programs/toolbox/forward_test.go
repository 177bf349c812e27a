package main

import (
	"context"
	"net/http/httptest"
	"strings"
	"testing"
	"time"
)

func TestForwardReachesItsTargetAndStops(t *testing.T) {
	target, free := httptest.NewServer(handler("far")), httptest.NewServer(nil)
	defer target.Close()
	free.Close()
	ctx, cancel := context.WithCancel(t.Context())
	ended := make(chan error, 1)
	go func() {
		ended <- forward(ctx, []string{free.Listener.Addr().String(), target.Listener.Addr().String()})
	}()
	var out strings.Builder
	for try := 0; try < 500 && get(ctx, []string{free.URL}, &out) != nil; try++ {
		time.Sleep(10 * time.Millisecond)
	}
	cancel()
	if err := <-ended; err != nil || !strings.Contains(out.String(), greeting+"far") {
		t.Errorf("got %q, and then %v", out.String(), err)
	}
}
