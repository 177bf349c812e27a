package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"net/http"
	"time"
)

const defaultTimeout = 3 * time.Second

// client opens a connection for each request, so that each one tests the path anew.
var client = &http.Client{Transport: &http.Transport{DisableKeepAlives: true}}

func get(ctx context.Context, args []string, out io.Writer) error {
	flags := flag.NewFlagSet("get", flag.ContinueOnError)
	timeout := flags.Duration("timeout", defaultTimeout, "")
	host := flags.String("host", "", "")
	if err := parse(flags, args, 1, 1); err != nil {
		return err
	}
	body, err := fetch(ctx, flags.Arg(0), *host, *timeout)
	if err != nil {
		return err
	}
	_, err = out.Write(body)
	return err
}

// fetch sends host as the header Host, unless it is empty.
func fetch(ctx context.Context, url, host string, timeout time.Duration) ([]byte, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, timeout, fmt.Errorf("no answer within %s", timeout))
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return nil, fmt.Errorf("cannot get %s: %w", url, err)
	}
	request.Host = host
	response, err := client.Do(request)
	if err != nil {
		return nil, fmt.Errorf("cannot get %s: %w", url, errors.Unwrap(err))
	}
	defer func() { _ = response.Body.Close() }()
	if response.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("cannot get %s: the server answered %s", url, response.Status)
	}
	body, err := io.ReadAll(io.LimitReader(response.Body, maxBytes+1))
	if err != nil {
		return nil, fmt.Errorf("cannot get %s: stopped after %d bytes: %w", url, len(body), err)
	}
	if len(body) > maxBytes {
		return nil, fmt.Errorf("cannot get %s: the body is over %d bytes", url, maxBytes)
	}
	return body, nil
}
