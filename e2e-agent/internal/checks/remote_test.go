package checks

import (
	"bufio"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/portforward"
	"k8s.io/streaming/pkg/httpstream"
	"k8s.io/streaming/pkg/httpstream/spdy"
)

func remoteOf(t *testing.T, handler http.HandlerFunc) remote {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	_, r, err := connect(Config{REST: &rest.Config{Host: server.URL}, Image: "toolbox", DNSDomain: "cluster.local"})
	if err != nil {
		t.Fatal(err)
	}
	return r
}

// streamer is an API server that speaks SPDY only. It waits for count streams, and
// gives them to serve by type.
func streamer(t *testing.T, protocol string, count int, serve func(map[string]httpstream.Stream)) remote {
	return remoteOf(t, func(w http.ResponseWriter, r *http.Request) {
		if _, err := httpstream.Handshake(r, w, []string{protocol}); err != nil {
			return
		}
		arrivals := make(chan httpstream.Stream, count)
		connection := spdy.NewResponseUpgrader().UpgradeResponse(w, r, func(s httpstream.Stream, replied <-chan struct{}) error {
			go func() {
				<-replied
				arrivals <- s
			}()
			return nil
		})
		streams := map[string]httpstream.Stream{}
		for range count {
			s := <-arrivals
			streams[s.Headers().Get(corev1.StreamType)] = s
		}
		serve(streams)
		for _, s := range streams {
			_ = s.Close()
		}
		<-connection.CloseChan()
	})
}

var testPod = pod{namespace: "test", name: "probe-0"}

func TestForward(t *testing.T) {
	r := streamer(t, portforward.PortForwardProtocolV1Name, 2, func(s map[string]httpstream.Stream) {
		if _, err := http.ReadRequest(bufio.NewReader(s[corev1.StreamTypeData])); err == nil {
			_, _ = fmt.Fprint(s[corev1.StreamTypeData], "HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nhi")
		}
	})
	if got, err := r.forward(t.Context(), testPod); got != "hi" || err != nil {
		t.Errorf("got %q, %v", got, err)
	}
	r = streamer(t, portforward.PortForwardProtocolV1Name, 2, func(s map[string]httpstream.Stream) {
		_, _ = fmt.Fprint(s[corev1.StreamTypeError], "connection refused")
	})
	if _, err := r.forward(t.Context(), testPod); err == nil || err.Error() != "connection refused" {
		t.Errorf("got %v", err)
	}
}

func TestExec(t *testing.T) {
	const protocol = "v4.channel.k8s.io"
	r := streamer(t, protocol, 4, func(s map[string]httpstream.Stream) {
		_, _ = io.Copy(s[corev1.StreamTypeStdout], s[corev1.StreamTypeStdin])
	})
	if got, err := r.exec(t.Context(), testPod, "hi", "cat"); got != "hi" || err != nil {
		t.Errorf("got %q, %v", got, err)
	}
	r = streamer(t, protocol, 3, func(s map[string]httpstream.Stream) {
		_, _ = fmt.Fprintln(s[corev1.StreamTypeStderr], "no such host")
		_, _ = fmt.Fprint(s[corev1.StreamTypeError], `{"status":"Failure","reason":"NonZeroExitCode","details":{"causes":[{"reason":"ExitCode","message":"1"}]}}`)
	})
	if _, err := r.exec(t.Context(), testPod, "", "lookup", "x"); err == nil || err.Error() != "no such host" {
		t.Errorf("got %v", err)
	}
}

func TestServerErrorsKeepTheirCause(t *testing.T) {
	r := remoteOf(t, func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/readyz" {
			http.Error(w, "[+]ping ok\n[-]etcd failed: reason withheld\nreadyz check failed", http.StatusInternalServerError)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		w.WriteHeader(http.StatusInternalServerError)
		_, _ = fmt.Fprint(w, `{"kind":"Status","apiVersion":"v1","status":"Failure","message":"bad kubelet certificate","code":500}`)
	})
	if err := r.ready(t.Context()); err == nil || err.Error() != "etcd failed: reason withheld" {
		t.Errorf("readyz gave %v", err)
	}
	_, logs := r.logs(t.Context(), testPod)
	_, exec := r.exec(t.Context(), testPod, "", "cat")
	_, forward := r.forward(t.Context(), testPod)
	for _, err := range []error{logs, exec, forward} {
		if err == nil || !strings.Contains(err.Error(), "bad kubelet certificate") {
			t.Errorf("got %v", err)
		}
	}
}
