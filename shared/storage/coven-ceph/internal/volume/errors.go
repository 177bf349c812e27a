package volume

import (
	"context"
	"errors"
	"fmt"

	"google.golang.org/grpc/codes"
)

// These errors say why a machine cannot use Ceph.
var (
	ErrUnreachable = errors.New("no monitor answers")
	ErrFenced      = errors.New("this client is on Ceph's blocklist")
)

type coded struct {
	error
	code codes.Code
}

func (c coded) Unwrap() error { return c.error }

// Errorf makes an error that keeps its CSI code however it is wrapped.
func Errorf(code codes.Code, format string, args ...any) error {
	return coded{fmt.Errorf(format, args...), code}
}

// Code is the CSI code of an error.
func Code(err error) codes.Code {
	c, isCoded := errors.AsType[coded](err)
	switch {
	case err == nil:
		return codes.OK
	case isCoded:
		return c.code
	case errors.Is(err, ErrUnreachable), errors.Is(err, ErrFenced):
		return codes.Unavailable
	case errors.Is(err, context.DeadlineExceeded):
		return codes.DeadlineExceeded
	}
	return codes.Internal
}

// Within runs a call that cannot be interrupted, such as one into Ceph's libraries or a hung mount. It stops
// waiting for the call when ctx ends.
func Within(ctx context.Context, call func() error) error {
	done := make(chan error, 1)
	go func() { done <- call() }()
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}
