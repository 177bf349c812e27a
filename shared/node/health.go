package node

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"time"

	"coven/shared/agent/api"
	"coven/shared/waiting"
)

const kubeletHealth = "http://127.0.0.1:10248/healthz"

// Healthy asks a component's health endpoint once.
func Healthy(ctx context.Context, client *http.Client, url string) error {
	ctx, cancel := context.WithTimeout(ctx, apiTimeout)
	defer cancel()
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return err
	}
	resp, err := client.Do(req)
	if err != nil {
		return api.Cause(err)
	}
	defer resp.Body.Close()
	// Reading the body to its end lets the next probe reuse the connection.
	if _, err := io.Copy(io.Discard, resp.Body); err != nil {
		return api.Cause(err)
	}
	if resp.StatusCode != http.StatusOK {
		return fmt.Errorf("%s answers %s", req.URL.Path, resp.Status)
	}
	return nil
}

// AwaitHealthy polls a component's health endpoint until it answers 200.
func AwaitHealthy(ctx context.Context, name string, client *http.Client, url string) error {
	for {
		err := Healthy(ctx, client, url)
		if err == nil {
			return nil
		}
		if !waiting.Sleep(ctx, 200*time.Millisecond) {
			return fmt.Errorf("%s did not come back: %w", name, err)
		}
	}
}
