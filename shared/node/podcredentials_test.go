package node

import (
	"encoding/base64"
	"encoding/pem"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"coven/shared/host"
	"coven/test/sample"
)

func TestStalePods(t *testing.T) {
	token := func(key string) string {
		return base64.RawURLEncoding.EncodeToString([]byte(`{"alg":"ES256","kid":"`+key+`"}`)) + ".claims.signature"
	}
	cert := func(text string) string {
		return string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: []byte(text)}))
	}
	both, dir := cert("old")+cert("new"), t.TempDir()
	for uid, files := range map[string]map[string]string{
		"fresh":        {"token": token("new"), "ca.crt": both, "namespace": "default"},
		"old-token":    {"token": token("old"), "ca.crt": both},
		"old-ca":       {"token": token("new"), "ca.crt": cert("old")},
		"old-both":     {"token": token("old"), "ca.crt": cert("old")},
		"own-path":     {"vault/jwt": token("old")},
		"others-files": {"token": token("another cluster's"), "ca.crt": cert("a webhook's")},
	} {
		// The kubelet keeps the files in a dated folder, behind a link.
		volume := filepath.Join(dir, uid, "volumes/kubernetes.io~projected/kube-api-access")
		for name, text := range files {
			sample.Check(t, host.Public(filepath.Join(volume, "..2030_01_01", name), []byte(text)).Write())
		}
		sample.Check(t, os.Symlink("..2030_01_01", filepath.Join(volume, "..data")))
	}
	for name, c := range map[string]struct {
		oldTokens, bundle string
		want              []string
	}{
		"both are rotated": {"old", both, []string{"old-both", "old-ca", "old-token", "own-path"}},
		"the tokens' key":  {"old", cert("old"), []string{"old-both", "old-token", "own-path"}},
		"the authority":    {"", both, []string{"old-both", "old-ca"}},
	} {
		if got := stalePods(os.DirFS(dir), c.oldTokens, c.bundle); !slices.Equal(got, c.want) {
			t.Errorf("%s: got %v, want %v", name, got, c.want)
		}
	}
}
