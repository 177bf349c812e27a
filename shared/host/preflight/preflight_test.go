package preflight

import (
	"context"
	"errors"
	"math"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

func fixed(name string, err error) Check {
	return Check{Name: name, Run: func(context.Context) error { return err }}
}

func TestRunReportsEveryFailureAndHowToGoOn(t *testing.T) {
	checks := []Check{fixed("a", errors.New("one\ntwo")), fixed("b", nil), fixed("c", errors.New("three")), fixed("d", errors.New("four"))}
	warnings, err := Run(t.Context(), checks, []string{"b", "c"})
	const want = "a: one; two\nd: four\nto go on regardless, set ignore-preflight-errors to "
	if err == nil || err.Error() != want+"a,c,d" || !slices.Equal(warnings, []string{"ignored check c: three"}) {
		t.Errorf("got %q, %v", warnings, err)
	}
	if warnings, err := Run(t.Context(), checks, []string{"a", "c", "d"}); err != nil || len(warnings) != 3 {
		t.Errorf("got %q, %v", warnings, err)
	}
}

func TestKnown(t *testing.T) {
	checks := []Check{Memory(1), Cgroups(), NoForeignUnit("kubelet.service", "uninstall it")}
	if err := Known(checks, []string{"cgroups", "foreign-kubelet"}); err != nil {
		t.Error(err)
	}
	if err := Known(checks, []string{"cgroups", "memroy"}); err == nil || !strings.Contains(err.Error(), "memory") {
		t.Errorf("got %v", err)
	}
}

func TestChecks(t *testing.T) {
	dir := t.TempDir()
	t.Setenv("PATH", dir)
	if err := os.WriteFile(filepath.Join(dir, "present"), nil, 0o755); err != nil {
		t.Fatal(err)
	}
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer l.Close()
	port := netip.MustParseAddrPort(l.Addr().String()).Port()
	for _, c := range []struct {
		check Check
		fault string
	}{
		{Memory(1), ""},
		{Memory(math.MaxUint32), "give it at least 4294967295"},
		{Disk(dir, 0), ""},
		{Disk(dir, math.MaxUint64), "make room"},
		{Disk(filepath.Join(dir, "absent"), 0), ""},
		{Program("present", "a"), ""},
		{Program("absent", "b"), "apt-get install b"},
		{Port(port, "etcd", func() bool { return true }), ""},
		{Port(port, "etcd", func() bool { return false }), "etcd needs the port"},
		{NoForeignUnit("coven-absent.service", "uninstall it"), ""},
	} {
		wantFault(t, c.check.Name, c.check.Run(t.Context()), c.fault)
	}
}
