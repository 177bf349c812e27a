package checks

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/portforward"
	"k8s.io/client-go/tools/remotecommand"
	"k8s.io/client-go/transport/spdy"
	utilexec "k8s.io/client-go/util/exec"
	"k8s.io/streaming/pkg/httpstream"
)

// maxAnswer bounds what is read of a log or a reply.
const maxAnswer = 64 << 10

// remote is all that the checks do beyond reading and writing objects.
type remote interface {
	// ready asks the API server whether it is ready.
	ready(ctx context.Context) error
	logs(ctx context.Context, p pod) (string, error)
	// exec runs the toolbox in a pod, and returns its output.
	exec(ctx context.Context, p pod, input string, args ...string) (string, error)
	// forward gets a pod's greeting through a forwarded port.
	forward(ctx context.Context, p pod) (string, error)
	// get fetches a URL from this machine.
	get(ctx context.Context, url string) (string, error)
}

// liveCluster implements remote for a real cluster.
type liveCluster struct {
	config *rest.Config
	client kubernetes.Interface
}

func (l liveCluster) ready(ctx context.Context) error {
	body, err := l.client.Discovery().RESTClient().Get().AbsPath("/readyz").DoRaw(ctx)
	if err == nil {
		return nil
	}
	var failed []string
	for line := range strings.Lines(string(body)) {
		if name, ok := strings.CutPrefix(line, "[-]"); ok {
			failed = append(failed, strings.TrimSpace(name))
		}
	}
	if len(failed) == 0 {
		return err
	}
	return errors.New(strings.Join(failed, ", "))
}

func (l liveCluster) logs(ctx context.Context, p pod) (string, error) {
	result := l.client.CoreV1().Pods(p.namespace).GetLogs(p.name, &corev1.PodLogOptions{LimitBytes: new(int64(maxAnswer))}).Do(ctx)
	// Error, unlike Raw, gives the server's own message.
	if err := result.Error(); err != nil {
		return "", err
	}
	body, err := result.Raw()
	return string(body), err
}

func (l liveCluster) subresource(p pod, name string) *rest.Request {
	return l.client.CoreV1().RESTClient().Post().Namespace(p.namespace).Resource("pods").Name(p.name).SubResource(name)
}

// exec tries WebSockets and then SPDY, as kubectl does.
func (l liveCluster) exec(ctx context.Context, p pod, input string, args ...string) (string, error) {
	options := &corev1.PodExecOptions{Command: append([]string{toolbox}, args...), Stdin: input != "", Stdout: true, Stderr: true}
	url := l.subresource(p, "exec").VersionedParams(options, scheme.ParameterCodec).URL()
	websocket, err := remotecommand.NewWebSocketExecutor(l.config, http.MethodGet, url.String())
	if err != nil {
		return "", err
	}
	spdy, err := remotecommand.NewSPDYExecutor(l.config, http.MethodPost, url)
	if err != nil {
		return "", err
	}
	executor, err := remotecommand.NewFallbackExecutor(websocket, spdy, func(err error) bool {
		return httpstream.IsUpgradeFailure(err) || httpstream.IsHTTPSProxyError(err)
	})
	if err != nil {
		return "", err
	}
	return stream(ctx, l.config.Timeout, func(ctx context.Context) (string, error) {
		var stdout, stderr strings.Builder
		streams := remotecommand.StreamOptions{Stdout: &stdout, Stderr: &stderr}
		if options.Stdin {
			streams.Stdin = strings.NewReader(input)
		}
		err := executor.StreamWithContext(ctx, streams)
		if err == nil {
			return stdout.String(), nil
		}
		// After any other error the buffers may still be written to.
		if _, exited := errors.AsType[utilexec.CodeExitError](err); exited && stderr.Len() > 0 {
			return "", errors.New(oneLine(stderr.String()))
		}
		return "", err
	})
}

// stream bounds a call that upgrades its connection. client-go does not watch the
// context during the upgrade, so a call that hangs there is left to end by itself,
// when the API server gives up on the kubelet.
func stream(ctx context.Context, timeout time.Duration, call func(context.Context) (string, error)) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	type answer struct {
		text string
		err  error
	}
	start, done := time.Now(), make(chan answer, 1)
	go func() {
		text, err := call(ctx)
		done <- answer{text, err}
	}()
	select {
	case a := <-done:
		if a.err == nil || !expired(ctx) {
			return a.text, a.err
		}
	case <-ctx.Done():
	}
	return "", fmt.Errorf("no answer from the kubelet, by way of the API server, in %s", time.Since(start).Round(time.Second))
}

func (liveCluster) get(ctx context.Context, url string) (string, error) {
	const timeout = 2 * time.Second
	ctx, cancel := context.WithTimeoutCause(ctx, timeout, fmt.Errorf("no answer within %s", timeout))
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return "", err
	}
	// This transport ignores the machine's proxy settings, which would hide the node.
	response, err := (&http.Transport{DisableKeepAlives: true}).RoundTrip(request)
	if err != nil {
		return "", fmt.Errorf("cannot get %s: %w", url, err)
	}
	defer response.Body.Close()
	return readBody(response.Body)
}

func readBody(r io.Reader) (string, error) {
	body, err := io.ReadAll(io.LimitReader(r, maxAnswer))
	if err != nil {
		return "", fmt.Errorf("cannot read the reply: %w", err)
	}
	return string(body), nil
}

// forward speaks the port-forward protocol itself. client-go's forwarder needs a
// local port, and logs the cause of a failure instead of returning it.
func (l liveCluster) forward(ctx context.Context, p pod) (string, error) {
	transport, upgrader, err := spdy.RoundTripperFor(l.config)
	if err != nil {
		return "", err
	}
	return stream(ctx, l.config.Timeout, func(ctx context.Context) (string, error) {
		upgrade, err := http.NewRequestWithContext(ctx, http.MethodPost, l.subresource(p, "portforward").URL().String(), nil)
		if err != nil {
			return "", err
		}
		connection, _, err := spdy.Negotiate(upgrader, &http.Client{Transport: transport}, upgrade, portforward.PortForwardProtocolV1Name)
		if err != nil {
			return "", err
		}
		// stream also cancels ctx when this function returns, which closes the connection.
		context.AfterFunc(ctx, func() { _ = connection.Close() })

		open := func(kind string) (io.ReadWriter, error) {
			headers := http.Header{}
			headers.Set(corev1.StreamType, kind)
			headers.Set(corev1.PortHeader, strconv.Itoa(toolboxPort))
			headers.Set(corev1.PortForwardRequestIDHeader, "0")
			return connection.CreateStream(headers)
		}
		faults, err := open(corev1.StreamTypeError)
		if err != nil {
			return "", err
		}
		data, err := open(corev1.StreamTypeData)
		if err != nil {
			return "", err
		}
		body, err := askGreeting(data)
		if err == nil {
			return body, nil
		}
		// The runtime's error says more than a bare end of file.
		if fault, _ := io.ReadAll(io.LimitReader(faults, maxAnswer)); len(fault) > 0 {
			return "", errors.New(oneLine(string(fault)))
		}
		return "", err
	})
}

func askGreeting(connection io.ReadWriter) (string, error) {
	if _, err := io.WriteString(connection, "GET / HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n"); err != nil {
		return "", err
	}
	response, err := http.ReadResponse(bufio.NewReader(connection), nil)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	return readBody(response.Body)
}
