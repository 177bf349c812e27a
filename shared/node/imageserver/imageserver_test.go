package imageserver

import (
	"context"
	"net/http"
	"net/http/httptest"
	"testing"
)

func TestOnlyThePayloadsManifestsAreServed(t *testing.T) {
	handler := Handler(func(_ context.Context, name string) (Manifest, error) {
		if name == "localhost/coven/absent:v1" {
			return Manifest{}, ErrNotFound
		}
		return Manifest{MediaType: "type", Digest: "sha256:1", Content: []byte(name)}, nil
	})
	for path, want := range map[string]string{
		"/v2/coven/coredns/manifests/v1?ns=localhost": "localhost/coven/coredns:v1",
		"/v2/coven/coredns/manifests/sha256:1":        "localhost/coven/coredns@sha256:1",
		"/v2/coven/absent/manifests/v1":               "",
		"/v2/private/app/manifests/v1":                "",
		"/v2/coven/coredns/blobs/sha256:1":            "",
	} {
		w := httptest.NewRecorder()
		handler.ServeHTTP(w, httptest.NewRequestWithContext(t.Context(), http.MethodGet, path, nil))
		if want == "" && w.Code != http.StatusNotFound || want != "" && (w.Body.String() != want || w.Header().Get("Docker-Content-Digest") != "sha256:1") {
			t.Errorf("%s: got %d %s", path, w.Code, w.Body)
		}
	}
}
