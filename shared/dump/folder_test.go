package dump

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"coven/shared/ledger"
	"coven/shared/relation"
)

func read(t *testing.T, dir, name string) string {
	t.Helper()
	data, err := os.ReadFile(filepath.Join(dir, name))
	must(t, err)
	return string(data)
}

func contains(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("no %q in:\n%s", part, text)
		}
	}
}

// assemble makes a dump with one part for each of master/0, master/1 and so on.
func assemble(t *testing.T, m Model, parts ...func(*Part)) (dir, summary string) {
	t.Helper()
	dir = t.TempDir()
	f, err := Create(dir)
	must(t, err)
	defer f.Close()
	for i, fill := range parts {
		var sent bytes.Buffer
		var r Redactor
		r.Add("the secret word")
		p := NewPart(&sent, &r)
		fill(p)
		must(t, p.Close())
		must(t, f.Add(ledger.Unit(fmt.Sprint("master/", i)), &sent))
	}
	summary, err = f.Finish(m, new(Redactor), time.Unix(0, 0))
	must(t, err)
	return dir, summary
}

func TestTheTimelineMergesAllSources(t *testing.T) {
	master := func(journal string) func(*Part) {
		return func(p *Part) {
			p.add(&p.report.Machine, Findings{Timeline: parseJournal(journal)})
			p.File("cluster/events.txt", "pulled")
			p.Cluster(Findings{Timeline: []Entry{{time.Unix(2, 0).In(time.FixedZone("", 3600)), "event", "pulled the secret word"}}})
		}
	}
	dir, _ := assemble(t, Model{},
		master(`{"__REALTIME_TIMESTAMP":"4000000","_SYSTEMD_UNIT":"init.scope","SYSLOG_IDENTIFIER":"systemd","MESSAGE":[97,10,27,98]}
			{"__REALTIME_TIMESTAMP":"1000001","_SYSTEMD_UNIT":"kubelet.service","MESSAGE":"started"}`),
		master(`{"__REALTIME_TIMESTAMP":"3000000","_SYSTEMD_UNIT":"coven-master.service","MESSAGE":"msg=full status=blocked phase=preflight"}`),
	)
	const want = `1970-01-01T00:00:01.000001Z master/0 kubelet: started
1970-01-01T00:00:02.000000Z event: pulled [redacted]
1970-01-01T00:00:03.000000Z master/1 status: msg=full status=blocked phase=preflight
1970-01-01T00:00:04.000000Z master/0 systemd: a  b
`
	if got := read(t, dir, TimelineFile); got != want {
		t.Errorf("got:\n%s", got)
	}
	contains(t, read(t, dir, "cluster/events.txt"), "pulled")
}

func TestALongTimelineKeepsTheNewest(t *testing.T) {
	var l timeline
	for _, second := range []int64{2, 1, 3} {
		entries := make([]Entry, maxTimeline/2)
		for i := range entries {
			entries[i].Time = time.Unix(second, 0)
		}
		l.add("", entries)
	}
	if len(l.entries) != maxTimeline || l.entries[0].Time.Unix() != 2 {
		t.Errorf("it has %d entries, from %s", len(l.entries), l.entries[0].Time)
	}
	contains(t, (&Folder{timeline: timeline{dropped: l.dropped}}).summary(Model{}, new(Redactor), time.Now()), "lacks its oldest 100000 entries")
}

func TestASecretAtTheEndOfALongLineIsNotHalved(t *testing.T) {
	_, summary := assemble(t, Model{}, func(p *Part) { p.Gap("%s the secret word", strings.Repeat("x", maxTextBytes-11)) })
	contains(t, summary, "x [redacted]")
}

func TestTheSummaryNamesWhatIsWrong(t *testing.T) {
	m := Model{Lost: func(u ledger.Unit) bool { return u == "worker/1" }}
	m.View.Spec.Revision, m.View.Rollout.Halt = 2, ledger.Halt{Revision: 2, Unit: "worker/0", Cause: "the kubelet does not start"}
	m.View.Records = map[ledger.Unit]relation.Record{
		"master/0": {Status: relation.Status{State: relation.Active}, Warnings: []string{"a certificate expires"}},
		"worker/0": {Status: relation.Status{State: relation.Blocked, Phase: "preflight", Message: "cannot reach http://me:word@proxy"}},
		"worker/1": {Status: relation.Status{State: relation.Active}},
	}
	for _, unit := range []ledger.Unit{"master/0", "worker/0", "worker/1", "worker/2"} {
		m.View.Grants = append(m.View.Grants, ledger.Grant{Enrolment: ledger.Enrolment{Unit: unit}})
	}
	_, summary := assemble(t, m, func(p *Part) {
		p.add(&p.report.Machine, Findings{Problems: failedUnits("a.service loaded failed failed A\nkubelet.service loaded activating auto-restart K\n")})
		p.Gap("nft is missing")
	})
	wrong, rest, _ := strings.Cut(summary, "Not collected:")
	contains(t, wrong, "revision 2 halted: the kubelet does not start", "master/0: a certificate expires",
		"worker/0 is blocked in preflight: cannot reach http://me:[redacted]@proxy", "worker/1 is lost", "worker/2 has not been heard from",
		"master/0: systemd unit a.service has failed", "kubelet.service has ended")
	contains(t, rest, "master/0: nft is missing", "Events, nodes and pods", "lost (not in this dump)")
}

func TestAPartStaysInItsOwnFolder(t *testing.T) {
	top := t.TempDir()
	for i, c := range []struct {
		header tar.Header
		want   string
	}{
		{tar.Header{Name: "../../summary.txt"}, "not a plain file"},
		{tar.Header{Name: filepath.Join(top, "absolute")}, "not a plain file"},
		{tar.Header{Name: "link", Typeflag: tar.TypeSymlink, Linkname: top}, "not a plain file"},
		{tar.Header{Name: "link", Typeflag: tar.TypeLink, Linkname: "../other"}, "not a plain file"},
		{tar.Header{Name: "huge", Size: maxPartBytes + 1}, "over the limit"},
		{tar.Header{Name: "fine", Mode: 0o4777}, "ends early"},
	} {
		var sent bytes.Buffer
		zip := gzip.NewWriter(&sent)
		must(t, tar.NewWriter(zip).WriteHeader(&c.header))
		must(t, zip.Close())
		f, err := Create(filepath.Join(top, fmt.Sprint(i)))
		must(t, err)
		contains(t, fmt.Sprint(f.Add("worker/0", &sent)), c.want)
		must(t, f.Close())
	}
	var made []string
	must(t, filepath.Walk(top, func(path string, info os.FileInfo, err error) error {
		if err == nil && !info.IsDir() {
			made = append(made, fmt.Sprint(info.Mode(), " ", path[len(top):]))
		}
		return err
	}))
	if got := fmt.Sprint(made); got != "[-rw------- /5/units/worker-0/fine]" {
		t.Errorf("it made %s", got)
	}
}

func TestOnlyAnEmptyFolderIsTaken(t *testing.T) {
	dir := t.TempDir()
	must(t, os.Chmod(dir, 0o755))
	f, err := Create(dir)
	must(t, err)
	must(t, f.Close())
	if info, err := os.Stat(dir); err != nil || info.Mode().Perm() != 0o700 {
		t.Errorf("the folder is %v, %v", info, err)
	}
	file := filepath.Join(dir, "mine")
	must(t, os.WriteFile(file, nil, 0o600))
	for path, want := range map[string]string{dir: "it is not empty", file: "not a directory"} {
		_, err = Create(path)
		contains(t, fmt.Sprint(err), want)
	}
}
