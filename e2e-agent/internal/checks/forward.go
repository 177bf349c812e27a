package checks

import (
	"bufio"
	"context"
	"errors"
	"io"
	"net/http"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/portforward"
	"k8s.io/client-go/transport/spdy"
)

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
