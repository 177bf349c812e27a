package enforcer

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"time"

	"coven/shared/catalog"
)

const callTimeout = 5 * time.Second

// call is one of the requests that the service answers on its socket.
type call[Request, Reply any] struct {
	path    string
	timeout time.Duration
}

type none struct{}

var (
	// The kubelet gives a sandbox longer than this, and then tries again.
	attachCall = call[attachRequest, none]{"/attach", 45 * time.Second}
	// A pod must be able to stop whatever state the service is in.
	detachCall  = call[Sandbox, none]{"/detach", 3 * time.Second}
	statusCall  = call[none, Status]{"/status", callTimeout}
	explainCall = call[catalog.Connection, []Explanation]{"/explain", callTimeout}
)

// ErrNoAnswer is the error of a call to a service that does not run.
var ErrNoAnswer = errors.New("coven-network-policy.service does not answer")

// ReadStatus asks the node's service how it is doing.
func ReadStatus(ctx context.Context) (Status, error) { return statusCall.send(ctx, none{}) }

// Explain asks the node's service what the policies say of a connection.
func Explain(ctx context.Context, q catalog.Connection) ([]Explanation, error) {
	return explainCall.send(ctx, q)
}

func (c call[Request, Reply]) handle(mux *http.ServeMux, answer func(context.Context, Request) (Reply, error)) {
	mux.HandleFunc("POST "+c.path, func(w http.ResponseWriter, r *http.Request) {
		ctx, cancel := context.WithTimeout(r.Context(), c.timeout)
		defer cancel()
		var request Request
		var reply Reply
		err := json.NewDecoder(r.Body).Decode(&request)
		if err == nil {
			reply, err = answer(ctx, request)
		}
		if err != nil {
			http.Error(w, err.Error(), http.StatusUnprocessableEntity)
			return
		}
		_ = json.NewEncoder(w).Encode(reply) // A caller that has gone needs no reply.
	})
}

var overSocket = &http.Client{Transport: &http.Transport{
	DisableKeepAlives: true,
	DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "unix", socketPath)
	},
}}

func (c call[Request, Reply]) send(ctx context.Context, request Request) (reply Reply, err error) {
	// The extra second lets the service give its own reason for a timeout.
	ctx, cancel := context.WithTimeout(ctx, c.timeout+time.Second)
	defer cancel()
	body, err := json.Marshal(request)
	if err != nil {
		return reply, err
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, "http://localhost"+c.path, bytes.NewReader(body))
	if err != nil {
		return reply, err
	}
	resp, err := overSocket.Do(req)
	if err != nil {
		return reply, fmt.Errorf("%w: %w", ErrNoAnswer, errors.Unwrap(err))
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		cause, err := io.ReadAll(resp.Body)
		return reply, cmp.Or(err, errors.New(strings.TrimSpace(string(cause))))
	}
	return reply, json.NewDecoder(resp.Body).Decode(&reply)
}
