package node

import (
	"context"
	"fmt"
	"net/http"
	"time"

	"coven/shared/agent/api"
	"coven/shared/node/apiproxy"
	"coven/shared/waiting"
)

const kubeletHealth = "http://127.0.0.1:10248/healthz"

// Healthy asks a component's health endpoint once.
func Healthy(ctx context.Context, client *http.Client, url string) error {
	return api.Cause(apiproxy.ProbeURL(ctx, client, url))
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
