//go:build cluster

package backups

import (
	"bytes"
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"coven/test/backups/s3"
	h "coven/test/harness"
)

// schedule is a model of two masters, with a store.
type schedule struct {
	*h.Model
	store               *s3.Store
	identity, recipient string
}

func TestSchedule(t *testing.T) {
	s := schedule{Model: h.Deploy(t, h.File(t, "bundle.yaml", "applications: {master: {charm: coven-master, num_units: 2}}"))}
	s.store = s3.Start(t, s.Gateway(t))
	s.identity, s.recipient = s3.AgeKey(t)
	before := s.Snapshot(t, "master/0", "master/1")
	t.Run("refuse what is unsafe", s.refuses)
	t.Run("keep the newest, and only delete its own", s.retains)
	t.Run("warn while the store refuses, and delete nothing", s.warns)
	t.Run("keep the schedule with a new leader", s.outlivesTheLeader)
	t.Run("write only to a folder that is mounted", s.needsAMount)
	before.Untouched(t, s.Model, "master/0", "master/1")
	t.Run("go through the model's proxy", s.usesTheProxy)
	t.Run("show no secret", s.leaksNothing)
	t.Run("warn while no master can lead", s.warnsWithNoLeader)
}

func (s schedule) configure(t *testing.T, options ...string) {
	t.Helper()
	s.Run(t, append([]string{"config", "master", "--no-prompt"}, options...)...)
}

// own lists the cluster's backups under a prefix, as the store's administrator sees them.
func (s schedule) own(t *testing.T, prefix string) []string {
	return slices.DeleteFunc(s.store.Names(t, prefix), func(name string) bool { return slices.Contains(strangers, name) })
}

func (s schedule) refuses(t *testing.T) {
	destination, keys := "backup-destination="+s.store.URL("prod"), "backup-credentials=@"+h.File(t, "keys", s3.Writer)
	h.Contains(t, s.Fail(t, 1, "config", "master", destination, keys), "backup-recipients")
	h.Contains(t, s.Fail(t, 1, "config", "master", destination, "backup-recipients="+s.recipient), "backup-credentials")
	said := s.Fail(t, 1, "config", "master", destination, keys, "backup-recipients=@"+s.identity)
	said += s.Fail(t, 1, "deploy", h.File(t, "bundle.yaml", "applications: {master: {charm: coven-master, num_units: 2, options: {backup-recipients: "+s.privateKey(t)+"}}}"))
	if strings.Count(said, "holds a private key") != 2 || strings.Contains(said, s.privateKey(t)) {
		t.Errorf("a private key as a recipient got: %s", said)
	}
	h.Contains(t, s.Fail(t, 1, "backup", "--now"), "no destination")
	h.Equal(t, "the destination", s.Run(t, "config", "master", "backup-destination"), "")
}

func (s schedule) privateKey(t *testing.T) string {
	words := strings.Fields(content(t, s.identity))
	return words[len(words)-1]
}

// strangers are files at the destination that are not this cluster's scheduled backups.
var strangers = []string{"default-20200101T000000Z-0123456789ab-01234567.backup", "default.backup", "notes/keep.txt"}

func (s schedule) retains(t *testing.T) {
	for _, name := range strangers {
		s.store.Put(t, "prod/"+name, "keep me")
	}
	second, secondRecipient := s3.AgeKey(t)
	s.configure(t, "backup-destination="+s.store.URL("prod"), "backup-credentials=@"+h.File(t, "keys", s3.Writer), "backup-ca=@"+h.File(t, "ca", s.store.CA),
		"backup-recipients="+s.recipient+" "+secondRecipient, "backup-interval=10s", "backup-count=2")
	seen := map[string]bool{}
	h.Eventually(t, func() error {
		names := s.own(t, "prod")
		for _, name := range names {
			seen[name] = true
		}
		if len(seen) < 3 || len(names) != 2 {
			return fmt.Errorf("the store has %v, and has had %d; the leader has %+v", names, len(seen), s.Unit(t, s.Leader(t)).Conditions)
		}
		return nil
	})
	names := s.store.Names(t, "prod")
	h.Contains(t, fmt.Sprint(names), strangers...)
	sealed := s.store.Get(t, "prod/"+slices.Max(s.own(t, "prod")))
	t.Logf("a backup has %d bytes; the store holds %v", len(sealed), names)
	for _, identity := range []string{s.identity, second} {
		open := exec.CommandContext(t.Context(), "sh", "-c", `"$0" -d -i "$1" | tar -tz`, h.Tool(t, "age", "age"), identity)
		open.Stdin = bytes.NewReader(sealed)
		entries, err := open.CombinedOutput()
		h.Equal(t, "what age finds in a backup", fmt.Sprint(strings.Fields(string(entries)), err), "[manifest.json etcd.db] <nil>")
	}
}

func (s schedule) warns(t *testing.T) {
	leader := s.Leader(t)
	s.configure(t, "backup-credentials=@"+h.File(t, "keys", s3.Reader))
	awaitCause(t, s.Model, leader, "backup-failed", "denies access")
	kept := s.own(t, "prod")
	awaitCause(t, s.Model, leader, "backup-overdue", "the last good backup is from")
	t.Log(s.Run(t, "status"))
	h.Contains(t, s.Try(nil, "config", "master", "backup-count=1").Output(), "delete all but the newest 1", "--no-prompt")
	h.Equal(t, "the count without a yes", s.Run(t, "config", "master", "backup-count"), "2")
	h.Contains(t, s.Fail(t, 1, "backup", "--now"), "denies access")
	h.Equal(t, "the backups", fmt.Sprint(len(kept) >= 2, s.own(t, "prod")), fmt.Sprint(true, kept))
	s.configure(t, "backup-credentials=@"+h.File(t, "keys", s3.Writer))
	awaitNoCondition(t, s.Model, leader, "backup-failed", "backup-overdue")
}

func (s schedule) outlivesTheLeader(t *testing.T) {
	const interval = 45 * time.Second
	s.configure(t, "backup-interval="+interval.String(), "backup-count=0")
	url := strings.TrimPrefix(s.Run(t, "backup", "--now"), "Wrote and verified ")
	old, all := s.Leader(t), list(t, s.Model)
	for _, unit := range s.Units(t, "master") {
		s.awaitMetric(t, unit, "coven_backup_success_timestamp_seconds", float64(all[len(all)-1].Taken.Unix()))
	}
	s.Sh(t, old, "systemctl restart coven-master")
	var since []listed
	h.Eventually(t, func() error {
		all := list(t, s.Model)
		since = all[max(0, slices.IndexFunc(all, func(b listed) bool { return b.URL == url })):]
		return h.Is("the backup that was asked for, and the next", fmt.Sprint(since[0].URL, len(since)), fmt.Sprint(url, 2))
	})
	gap, leader := since[1].Taken.Sub(since[0].Taken), s.Leader(t)
	t.Logf("%s took over from %s, and sent the next backup after %s", leader, old, gap)
	if gap < interval || leader == old {
		t.Errorf("want a new leader that waits for %s", interval)
	}
	h.Contains(t, s.Run(t, "run", old, "list-backups"), since[1].URL)
}

func (s schedule) awaitMetric(t *testing.T, unit, name string, want float64) {
	t.Helper()
	script := fmt.Sprintf("curl -fsS http://%s:7712/metrics", s.Unit(t, unit).Address)
	h.Eventually(t, func() error {
		return h.Has(s.TrySh(unit, script+" | grep backup").Stdout, fmt.Sprintf("%s %g\n", name, want))
	})
}

func (s schedule) needsAMount(t *testing.T) {
	const folder = "/mnt/off site"
	leader := s.Leader(t)
	files := func() []string { return strings.Fields(s.Sh(t, leader, "ls -A '"+folder+"' | sed /lost+found/d")) }
	s.Sh(t, leader, "mkdir '"+folder+"'")
	s.configure(t, "backup-destination="+folder, "backup-interval=10s", "backup-count=1")
	awaitCause(t, s.Model, leader, "backup-failed", "own disk")
	for _, unit := range s.Units(t, "master") {
		s.AwaitCondition(t, unit, "backup-folder-unusable")
	}
	h.Equal(t, "files on the master's own disk", len(files()), 0)

	disk := filepath.Join(t.TempDir(), "disk")
	h.Must(t, exec.CommandContext(t.Context(), "mkfs.ext4", "-q", disk, "32M").Run())
	h.Must(t, s.Try(strings.NewReader(content(t, disk)), h.Exec(leader, "sh", "-ec", "cat >/var/disk; mount -o loop /var/disk '"+folder+"'")...).Err())
	awaitNoCondition(t, s.Model, leader, "backup-failed", "backup-folder-unusable")
	s.configure(t, "backup-interval=0")
	url := s.Run(t, "backup", "--now")
	left := files()
	h.Equal(t, "the one backup that is kept", url, "Wrote and verified "+folder+"/"+strings.Join(left, " "))
	sealed := s.TrySh(leader, "cat '"+folder+"'/*.backup").Stdout
	h.Contains(t, s.Run(t, "restore", "--check", "-i", s.identity, filepath.Dir(h.File(t, left[0], sealed))), left[0]+" is whole")

	s.Sh(t, leader, "umount '"+folder+"'")
	h.Contains(t, s.Fail(t, 1, "backup", "--now"), "own disk")
	h.Equal(t, "files on the master's own disk", len(files()), 0)
}

func (s schedule) usesTheProxy(t *testing.T) {
	proxy, tunnels := startProxy(t, s.store.Address)
	// Backups heed the proxy at once. Only the nodes' runtimes wait for their turns.
	s.configure(t, "--no-wait", "backup-destination="+proxiedURL("proxied"), "backup-interval=1h", "https_proxy=@"+h.File(t, "proxy", proxy))
	h.Eventually(t, func() error { return h.Is("backups by the proxy", len(s.own(t, "proxied")), 1) })
	h.Equal(t, "the proxy was used", tunnels.Load() > 0, true)
}

func (s schedule) leaksNothing(t *testing.T) {
	said := s.Run(t, "status", "--format", "json") + s.Run(t, "config", "master") + content(t, filepath.Join(s.Dir(), "view.json"))
	for _, unit := range s.Units(t, "master") {
		said += s.Sh(t, unit, "journalctl --no-pager -u coven-master; cat /var/lib/coven/master/*.json")
	}
	h.Contains(t, said, "send a backup to")
	for _, secret := range []string{s3.WriterSecret, proxyPassword, s.privateKey(t)} {
		if strings.Contains(said, secret) {
			t.Errorf("%s is shown", secret)
		}
	}
}

func (s schedule) warnsWithNoLeader(t *testing.T) {
	s.configure(t, "--no-wait", "backup-interval=10s")
	leader := s.Leader(t)
	survivor := slices.DeleteFunc(s.Units(t, "master"), func(unit string) bool { return unit == leader })[0]
	s.Run(t, "machine", "kill", leader)
	// The survivor has sent nothing to this destination, so it knows of the last backup by gossip.
	awaitCause(t, s.Model, survivor, "backup-overdue", "the last good backup is from")
}
