package store

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"coven/shared/agent/api"
	"coven/shared/catalog"
)

func TestADownloadThatStallsEnds(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Last-Modified", time.Now().UTC().Format(http.TimeFormat))
		fmt.Fprint(w, "the start")
		_ = http.NewResponseController(w).Flush()
		<-r.Context().Done()
	}))
	defer server.Close()
	b, err := openBucket(catalog.Location{Bucket: "bucket", Endpoint: server.URL, Region: "here"}, api.StoreAccess{Credentials: "key:secret"})
	must(t, err)
	b.stall = 200 * time.Millisecond
	content, err := b.get(t.Context(), "file")
	must(t, err)
	defer content.Close()
	// Time that the reader spends elsewhere, as at a prompt, does not count.
	time.Sleep(2 * b.stall)
	if got, err := io.ReadAll(content); string(got) != "the start" || !strings.Contains(fmt.Sprint(err), "sent nothing") {
		t.Errorf("got %q, %v", got, err)
	}
}
