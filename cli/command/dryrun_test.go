package command

import (
	"fmt"
	"net"
	"path/filepath"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	"coven/shared/catalog"
)

// TestSilentMaster runs scripts that call the master of mkmodel. It holds that
// address and never answers, so the calls reach nothing else on the host.
func TestSilentMaster(t *testing.T) {
	listener, err := net.Listen("tcp", fmt.Sprint("127.0.0.2:", catalog.ForRole(catalog.Master).Ports.API))
	if err != nil {
		t.Fatalf("cannot hold the master's address; stop what listens there: %v", err)
	}
	t.Cleanup(func() { _ = listener.Close() })
	testscript.Run(t, testscript.Params{
		Dir: "testdata/silent-master",
		Setup: func(env *testscript.Env) error {
			env.Setenv("COVEN_HOME", filepath.Join(env.WorkDir, "home"))
			env.Setenv("COVEN_CACHE", filepath.Join(env.WorkDir, "cache"))
			return nil
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){"exits": exits, "mkmodel": makeModel},
	})
}
