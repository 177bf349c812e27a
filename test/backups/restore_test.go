//go:build cluster

package backups

import (
	"io"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/creack/pty"

	"coven/test/backups/s3"
	h "coven/test/harness"
)

const bundle = `
applications:
  master: {charm: coven-master, num_units: 1}
  worker: {charm: coven-worker, num_units: 1}
relations:
  - ["master:kube-control", "worker:kube-control"]
`

// disaster is a model whose only backups are in a store.
type disaster struct {
	*h.Model
	store              *s3.Store
	identity, keys, ca string
}

func TestRestoreFromAStore(t *testing.T) {
	d := disaster{Model: h.Deploy(t, h.File(t, "bundle.yaml", bundle))}
	d.store = s3.Start(t, d.Gateway(t))
	identity, recipient := s3.AgeKey(t, "-pq")
	d.identity, d.ca = identity, h.File(t, "ca.pem", d.store.CA)
	d.keys = h.File(t, "credentials", "[default]\naws_access_key_id = writer\naws_secret_access_key = "+s3.WriterSecret+"\n")
	d.Run(t, "config", "master", "backup-destination="+d.store.URL("prod"), "backup-credentials=@"+d.keys, "backup-ca=@"+d.ca, "backup-recipients="+recipient, "backup-count=1")
	h.Eventually(t, func() error { return h.Is("backups", len(d.store.Names(t, "prod")), 1) })
	t.Run("pipe a backup, but not to a terminal", d.pipes)
	t.Run("check a backup, and refuse the wrong key", d.checks)
	t.Run("go back with the action", d.goesBack)
	t.Run("restore after all masters are lost", d.restores)
}

func (d disaster) restore(url string, flags ...string) []string {
	return append([]string{"restore", url, "--credentials-file", d.keys, "--ca-file", d.ca}, flags...)
}

func (d disaster) marks(t *testing.T) string {
	return strings.Join(strings.Fields(d.Kubectl(t, "get", "configmap", "-o", "name", "--ignore-not-found", "first", "second", "lost")), " ")
}

func (d disaster) pipes(t *testing.T) {
	passphrase := h.File(t, "passphrase", "open sesame")
	piped := d.Try(nil, "backup", "-o", "-", "--passphrase-file", passphrase)
	h.Must(t, piped.Err())
	h.Contains(t, piped.Stderr, "Wrote a whole backup")
	check := func(backup string, args ...string) h.Result {
		return d.Try(strings.NewReader(backup), append([]string{"restore", "--check"}, args...)...)
	}
	h.Contains(t, check(piped.Stdout, "-", "--passphrase-file", passphrase).Stdout, "is whole")
	h.Contains(t, check(piped.Stdout, "/dev/stdin", "--passphrase-file", passphrase).Stdout, "is whole")
	h.Contains(t, check(piped.Stdout[:len(piped.Stdout)-1], "-", "--passphrase-file", passphrase).Stderr, "cut short")
	h.Contains(t, check(piped.Stdout, "-", "-i", d.identity).Stderr, "leave out --identity-file")

	for _, args := range [][]string{{"backup", "-o", "-"}, {"restore", "-"}} {
		cmd := d.Command(t.Context(), append(args, "--passphrase-file", passphrase)...)
		terminal, err := pty.Start(cmd)
		h.Must(t, err)
		// The read ends with an error when the command has closed the terminal.
		shown, _ := io.ReadAll(terminal)
		if cmd.Wait() == nil || !strings.Contains(string(shown), "a terminal") || len(shown) > 500 {
			t.Errorf("%v on a terminal showed %.500q", args, shown)
		}
		h.Must(t, terminal.Close())
	}
}

func (d disaster) checks(t *testing.T) {
	one := list(t, d.Model)[0].URL
	for _, url := range []string{one, d.store.URL("prod")} {
		h.Contains(t, d.Run(t, d.restore(url, "--check", "-i", d.identity)...), one+" is whole")
	}
	other, _ := s3.AgeKey(t)
	h.Contains(t, d.Fail(t, 1, d.restore(one, "-i", other)...), "none of the identity file's keys")
	h.Contains(t, d.Fail(t, 1, d.restore(one)...), "pass --identity-file")
	// A piped backup gets as far as any other, which is the refusal while the masters run.
	sealed := d.store.Get(t, "prod/"+d.store.Names(t, "prod")[0])
	t.Setenv("TMPDIR", t.TempDir())
	h.Contains(t, d.Try(strings.NewReader(string(sealed)), "restore", "-", "-i", d.identity).Output(), "the old control plane still runs")
	left, err := os.ReadDir(os.TempDir())
	h.Must(t, err)
	h.Equal(t, "temporary files left", len(left), 0)
}

func (d disaster) goesBack(t *testing.T) {
	d.Kubectl(t, "create", "configmap", "first")
	d.Run(t, "backup", "--now")
	d.Kubectl(t, "create", "configmap", "lost")
	action := []string{"run", "master/0", "restore", "path=" + d.store.URL("prod"), "force=true"}
	h.Contains(t, d.Fail(t, 1, action...), "identity-file=PATH")
	h.Must(t, d.Try(strings.NewReader(content(t, d.identity)), h.Exec("master/0", "sh", "-c", "cat >/run/key.txt")...).Err())
	t.Log(d.Run(t, append(action, "identity-file=/run/key.txt")...))
	d.Settle(t)
	h.Equal(t, "marks", d.marks(t), "configmap/first")
	// The restored cluster starts a series of its own, and leaves the last one alone although it keeps only one backup.
	h.Eventually(t, func() error { return h.Is("backups", len(d.store.Names(t, "prod")), 2) })
}

func (d disaster) restores(t *testing.T) {
	d.Kubectl(t, "create", "configmap", "second")
	url := strings.TrimPrefix(d.Run(t, "backup", "--now"), "Wrote and verified ")
	d.Kubectl(t, "create", "configmap", "lost")
	authorities, before := d.Secrets(t, "master/0"), d.store.Names(t, "prod")
	d.Run(t, "machine", "kill", "master/0")
	began := time.Now()
	h.Contains(t, d.Run(t, d.restore(d.store.URL("prod"), "-i", d.identity, "--timeout", "4m")...), url+" is whole", "Model default is restored")
	t.Logf("restored in %.0f s", time.Since(began).Seconds())
	h.Equal(t, "marks", d.marks(t), "configmap/first configmap/second")
	h.Equal(t, "authorities", d.Secrets(t, "master/1"), authorities)
	h.Eventually(t, func() error { return h.Is("nodes", d.Nodes(t), "master-1 worker-0") })
	h.Eventually(t, func() error {
		return h.Is("backups, with the new master's first", len(list(t, d.Model)), len(before)+1)
	})
	h.Equal(t, "files on the new master with a private key", d.Sh(t, "master/1", "grep -rlE 'AGE-SECRET-KEY-(PQ-)?1[0-9A-Z]{58}' /var/lib/coven/master /var/log /root /tmp || true"), "")
}
