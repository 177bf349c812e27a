package kube

import (
	"context"
	"net/http"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
)

// refusing is the transport to an API server that is down. It counts the calls.
type refusing struct{ calls chan struct{} }

func (r refusing) RoundTrip(*http.Request) (*http.Response, error) {
	r.calls <- struct{}{}
	return nil, syscall.ECONNREFUSED
}

func TestAnInformerStopsAtOnceWhileTheAPIServerIsDown(t *testing.T) {
	// One handler spaces errors out by the real clock, which is decades ahead of the test's.
	handlers := utilruntime.ErrorHandlers
	utilruntime.ErrorHandlers = nil
	defer func() { utilruntime.ErrorHandlers = handlers }()
	synctest.Test(t, func(t *testing.T) {
		const outage = 2 * time.Minute
		server := refusing{make(chan struct{}, 1000)}
		typed, err := kubernetes.NewForConfig(&rest.Config{Host: "http://127.0.0.1", Transport: server})
		if err != nil {
			t.Fatal(err)
		}
		ctx, cancel := context.WithTimeout(t.Context(), outage)
		defer cancel()
		began := time.Now()
		Nodes{typed: typed}.Watch(func() {}).Run(ctx)
		if took := time.Since(began); took != outage {
			t.Errorf("it ran for %s after its context had ended", took-outage)
		}
		if got, want := len(server.calls), int(outage/reconnectEvery); got < want {
			t.Errorf("it called the API server %d times, want %d", got, want)
		}
	})
}
