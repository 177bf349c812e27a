package node

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"time"

	"coven/shared/agent"
	"coven/shared/agent/api"
	"coven/shared/agent/phase"
	"coven/shared/health"
	"coven/shared/node/apiproxy"
	"coven/shared/node/kubeadm"
	"coven/shared/pki"
	"coven/shared/waiting"
)

// apiClient reads the API as the kubelet, through the node's proxy. A worker needs
// only GET, so it does without client-go and the memory that takes.
type apiClient struct {
	credentials *agent.Credentials

	// http was made for credential.
	credential pki.Credential
	http       *http.Client
}

func (c *apiClient) connect() (*http.Client, error) {
	if credential := c.credentials.Get(api.KubeletClient); c.http == nil || credential != c.credential {
		config, err := credential.TLS()
		if err != nil {
			return nil, err
		}
		c.credential, c.http = credential, &http.Client{Timeout: apiTimeout, Transport: &http.Transport{TLSClientConfig: config, IdleConnTimeout: time.Minute}}
	}
	return c.http, nil
}

// get reads an object. It returns errUnregistered if the object is missing.
func get[T any](ctx context.Context, c *apiClient, path string) (object T, err error) {
	client, err := c.connect()
	if err != nil {
		return object, phase.Waiting("waiting for the kubelet's credentials: %v", err)
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, "https://"+kubeadm.ProxyAddress()+path, nil)
	if err != nil {
		return object, err
	}
	resp, err := client.Do(req)
	if err != nil {
		return object, errUnanswered
	}
	defer resp.Body.Close()
	switch resp.StatusCode {
	case http.StatusOK:
		body, err := io.ReadAll(resp.Body)
		if err != nil {
			return object, errUnanswered
		}
		return object, json.Unmarshal(body, &object)
	case http.StatusNotFound:
		return object, errUnregistered
	}
	return object, health.Waiting(codeAPIUnreachable, "waiting for the Kubernetes API: it answers %s", resp.Status)
}

var (
	errUnanswered   = health.Waiting(codeAPIUnreachable, "waiting for the Kubernetes API: no master answers")
	errUnregistered = health.Waiting(codeUnregistered, "waiting for the kubelet to register its node")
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
