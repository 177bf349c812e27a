package harness

import (
	"fmt"
	"io"
	"net/http"
	"sync"
	"testing"
	"time"

	"coven/shared/payload"
)

// Web is a Service as one would run it in production: replicated, with a budget,
// and with pods that request CPU and outlast their endpoints.
const Web = `
apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  replicas: 2
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec:
      containers:
        - name: main
          image: ` + payload.ToolboxImage + `
          resources: {requests: {cpu: 250m}}
          readinessProbe: {httpGet: {port: 8080}, periodSeconds: 2}
          lifecycle: {preStop: {sleep: {seconds: 5}}}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: web}
spec: {minAvailable: 1, selector: {matchLabels: {app: web}}}
---
apiVersion: v1
kind: Service
metadata: {name: web}
spec: {type: NodePort, selector: {app: web}, ports: [{port: 80, targetPort: 8080, nodePort: 30080}]}`

// CallWeb makes five calls of Web's Service a second, each on a new connection and with no retry,
// through one node after another. The function that it returns ends that.
func (m *Model) CallWeb(t *testing.T, nodes ...string) func() (calls, failed int) {
	client := &http.Client{Timeout: 3 * time.Second, Transport: &http.Transport{DisableKeepAlives: true}}
	get := func(url string) error {
		resp, err := client.Get(url)
		if err != nil {
			return err
		}
		defer resp.Body.Close()
		if _, err = io.Copy(io.Discard, resp.Body); err != nil {
			return err
		}
		return Is("status", resp.StatusCode, http.StatusOK)
	}
	var urls []string
	for _, unit := range nodes {
		url := fmt.Sprintf("http://%s:30080/", m.Unit(t, unit).Address)
		Eventually(t, func() error { return get(url) })
		urls = append(urls, url)
	}
	var mu sync.Mutex
	var wg sync.WaitGroup
	var calls, failed int
	done := make(chan struct{})
	stop := sync.OnceFunc(func() { close(done); wg.Wait() })
	t.Cleanup(stop)
	wg.Go(func() {
		for tick := time.Tick(200 * time.Millisecond); ; calls++ {
			select {
			case <-done:
				return
			case <-tick:
			}
			url := urls[calls%len(urls)]
			wg.Go(func() {
				if err := get(url); err != nil {
					mu.Lock()
					defer mu.Unlock()
					failed++
					t.Logf("%s: %v", time.Now().Format(time.TimeOnly), err)
				}
			})
		}
	})
	return func() (int, int) {
		stop()
		return calls, failed
	}
}
