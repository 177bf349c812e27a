//go:build cluster

package ssh

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"coven/cli/provider/plugin"
	h "coven/test/harness"
)

func TestMain(m *testing.M) {
	if name, ok := strings.CutPrefix(filepath.Base(os.Args[0]), plugin.Prefix); ok {
		os.Exit(serveProvider(name))
	}
	h.Main(m)
}

func with(flags []string, args ...string) []string { return append(args, flags...) }
