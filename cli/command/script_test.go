package command

import (
	"crypto/ed25519"
	"errors"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	"coven/shared/catalog"
	"coven/shared/host"
	"coven/shared/ledger"
	"coven/shared/relation"
	"coven/shared/spec"
)

func TestMain(m *testing.M) {
	testscript.Main(m, map[string]func(){
		"coven": func() { os.Exit(Main(os.Args[1:])) },
		// This one agrees and runs nothing, so no script can get root.
		"sudo": func() {},
	})
}

func TestScripts(t *testing.T) {
	testscript.Run(t, testscript.Params{
		Dir: "testdata",
		Setup: func(env *testscript.Env) error {
			env.Setenv("COVEN_HOME", filepath.Join(env.WorkDir, "home"))
			env.Setenv("COVEN_CACHE", filepath.Join(env.WorkDir, "cache"))
			return nil
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){"exits": exits, "mkmodel": makeModel},
	})
}

// exits is "exits STATUS PROGRAM ARG...", since "! exec" cannot tell 1 from 2.
func exits(ts *testscript.TestScript, _ bool, args []string) {
	status := 0
	err := ts.Exec(args[1], args[2:]...)
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		status = exit.ExitCode()
	} else {
		ts.Check(err)
	}
	if strconv.Itoa(status) != args[0] {
		ts.Fatalf("the exit status is %d, want %s", status, args[0])
	}
}

// makeModel is "mkmodel NAME". It writes the folder of a model with a master, a
// worker and no machine, for the commands that call no unit.
func makeModel(ts *testscript.TestScript, _ bool, args []string) {
	newKey := func() ed25519.PrivateKey {
		_, key, err := ed25519.GenerateKey(nil)
		ts.Check(err)
		return key
	}
	modelKey, operator := newKey(), newKey()
	s := spec.Spec{Payload: "p", Applications: map[string]spec.Application{"master": {Role: catalog.Master}, "worker": {Role: catalog.Worker}}}
	l, err := ledger.New(args[0], s.Complete(), ledger.KeyOf(operator), []ledger.Enrolment{
		{Unit: "master/0", Key: ledger.KeyOf(newKey()), Machine: "0", Node: "m", Address: netip.MustParseAddr("127.0.0.2")},
		{Unit: "worker/0", Key: ledger.KeyOf(newKey()), Machine: "1", Node: "w", Address: netip.MustParseAddr("127.0.0.3")},
	}, 2)
	ts.Check(err)
	signed, err := l.Sign(modelKey)
	ts.Check(err)
	dir := filepath.Join(ts.Getenv("COVEN_HOME"), "models", args[0])
	ts.Check(host.Save(filepath.Join(dir, "view.json"), relation.Batch{Ledger: signed}))
	ts.Check(host.Save(filepath.Join(dir, "model.json"), map[string]any{"provider": "local", "modelKey": ledger.KeyOf(modelKey), "operatorSeed": operator.Seed()}))
}
