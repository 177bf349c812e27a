//go:build cluster

package backups

import (
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"sync/atomic"
	"testing"
	"time"

	"coven/shared/health"
	"coven/test/backups/s3"
	h "coven/test/harness"
)

func TestMain(m *testing.M) { h.Main(m) }

func content(t *testing.T, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	h.Must(t, err)
	return string(data)
}

// listed is one backup in the output of "coven backups".
type listed struct {
	URL   string
	Taken time.Time
	Bytes int64
}

func list(t *testing.T, m *h.Model, args ...string) (all []listed) {
	t.Helper()
	h.Must(t, json.Unmarshal([]byte(m.Run(t, append([]string{"backups", "--format", "json"}, args...)...)), &all))
	return all
}

func awaitNoCondition(t *testing.T, m *h.Model, unit string, codes ...health.Code) {
	t.Helper()
	h.Eventually(t, func() error {
		conditions := m.Unit(t, unit).Conditions
		for _, code := range codes {
			if conditions.Has(code) {
				return fmt.Errorf("%s still has %+v", unit, conditions)
			}
		}
		return nil
	})
}

// awaitCause waits until a unit has a condition whose cause holds the text.
func awaitCause(t *testing.T, m *h.Model, unit string, code health.Code, text string) {
	t.Helper()
	h.Eventually(t, func() error {
		conditions := m.Unit(t, unit).Conditions
		for _, c := range conditions {
			if c.Code == code {
				return h.Has(c.Cause, text)
			}
		}
		return fmt.Errorf("%s has no condition %s, but %+v", unit, code, conditions)
	})
}

const proxyPassword = "proxy-password-0123"

// startProxy runs a proxy that wants a password, and leads only to the store, under a name that nothing else resolves.
func startProxy(t *testing.T, address string) (url string, tunnels *atomic.Int64) {
	t.Helper()
	tunnels = new(atomic.Int64)
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		r.Header.Set("Authorization", r.Header.Get("Proxy-Authorization"))
		if _, password, _ := r.BasicAuth(); r.Method != http.MethodConnect || r.Host != s3.Name+":"+s3.TLSPort || password != proxyPassword {
			http.Error(w, "refused", http.StatusForbidden)
			return
		}
		store, err := new(net.Dialer).DialContext(r.Context(), "tcp", "127.0.0.1:"+s3.TLSPort)
		if err != nil {
			http.Error(w, err.Error(), http.StatusBadGateway)
			return
		}
		defer store.Close()
		client, _, err := http.NewResponseController(w).Hijack()
		if err != nil {
			return
		}
		defer client.Close()
		tunnels.Add(1)
		fmt.Fprint(client, "HTTP/1.1 200 OK\r\n\r\n")
		// Each copy ends when either side closes.
		go func() { _, _ = io.Copy(store, client); _ = store.Close() }()
		_, _ = io.Copy(client, store)
	}))
	h.Must(t, server.Listener.Close())
	var err error
	server.Listener, err = new(net.ListenConfig).Listen(t.Context(), "tcp", address+":0")
	h.Must(t, err)
	server.Start()
	t.Cleanup(server.Close)
	return "http://user:" + proxyPassword + "@" + server.Listener.Addr().String(), tunnels
}

func proxiedURL(prefix string) string {
	return fmt.Sprintf("s3://%s/%s?endpoint=https://%s:%s", s3.Bucket, prefix, s3.Name, s3.TLSPort)
}
