package podlog

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"coven/shared/host"
)

func runHere(ctx context.Context, args ...string) (string, error) {
	return host.Output(exec.CommandContext(ctx, args[0], args[1:]...))
}

func TestLogsAreFollowedAcrossRotationsAndRestarts(t *testing.T) {
	r := &Reader{Run: runHere, Containers: []string{"etcd"}, dir: t.TempDir()}
	dir := filepath.Join(r.dir, "kube-system_etcd-m_1", "etcd")
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	write := func(name, text string) {
		path := filepath.Join(dir, name)
		must(os.MkdirAll(filepath.Dir(path), 0o755))
		f, err := os.OpenFile(path, os.O_APPEND|os.O_CREATE|os.O_WRONLY, 0o600)
		must(err)
		_, err = f.WriteString(strings.ReplaceAll(text, "@", "2026-01-02T03:04:05.6+01:00 stderr "))
		must(errors.Join(err, f.Close()))
	}
	var got []string
	take := func(l Line) { got = append(got, l.Text) }
	want := func(err error, lines ...string) {
		t.Helper()
		must(err)
		if slices.Sort(got); !slices.Equal(got, lines) {
			t.Fatalf("got %q, want %q", got, lines)
		}
		got = nil
	}

	write("0.log.1", "@F a\n")
	_, err := runHere(t.Context(), "gzip", dir+"/0.log.1")
	must(err)
	write("0.log", "@P b in \n@F two parts\n@F c, cut")
	write("../other/0.log", "@F of another container\n")
	write("../../default_etcd_2/etcd/0.log", "@F of another namespace\n")
	want(r.Past(t.Context(), -1, take), "a", "b in two parts")

	write("0.log", " short\n")
	must(os.Rename(dir+"/0.log", dir+"/0.log.2"))
	write("0.log", "@F d\n")
	write("1.log", "@P e with no end\n")
	want(r.poll(t.Context(), take), "c, cut short", "d", "e with no end")
	want(r.poll(t.Context(), take))

	write("1.log", strings.Repeat("@F filler\n", 10000)+"@F last\n")
	must(r.Past(t.Context(), 1, take))
	if len(got) > 2000 || !slices.Contains(got, "last") || slices.Contains(got, "a") {
		t.Errorf("asking for one line reads %d, which start with %q", len(got), got[0])
	}
}
