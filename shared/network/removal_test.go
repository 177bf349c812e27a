package network

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

func TestRemovalTakesItsOwnFilesFromTheCache(t *testing.T) {
	p := tempPaths(t, "")
	running, starting, foreign := strings.Repeat("a", 64), strings.Repeat("b", 64), strings.Repeat("c", 64)
	cache := func(name string) string {
		path := filepath.Join(p.state, "results", name)
		writeFile(t, path, "")
		return path
	}
	want := []string{cache("cni-loopback-" + running + "-lo"), cache("cni-loopback-" + starting + "-lo"), cache("coven-" + running + "-eth0")}
	cache("cni-loopback-" + foreign + "-lo")
	cache("other-" + foreign + "-eth0")

	_, got, err := p.sandboxes()
	must(t, err)
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}
