package dump

import (
	"bytes"
	"io"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"coven/test/fuzzing"
)

// FuzzPart holds that a unit's part stays in its folder, and that one which is
// refused costs the dump nothing of another's.
func FuzzPart(f *testing.F) {
	findings := Findings{Problems: []string{"full\x1b[2J"}, Timeline: []Entry{{time.Unix(1, 0), "kubelet", "started\nagain"}}}
	ofMaster := fuzzing.JSON(f, report{Cluster: &findings})
	f.Add("journal/coven.log", fuzzing.JSON(f, report{Machine: findings, Gaps: []string{"a"}, Cuts: []string{"b"}}))
	f.Add("../master-0/a", []byte("{}"))
	f.Add(ClusterDir+"/nodes.txt", ofMaster)
	f.Add("a", ofMaster)
	part := func(t *testing.T, name string, report []byte) io.Reader {
		return bytes.NewReader(fuzzing.Gzip(t, fuzzing.Tar(t, fuzzing.Entry{Name: name, Data: []byte("text")}, fuzzing.Entry{Name: reportFile, Data: report})))
	}
	f.Fuzz(func(t *testing.T, name string, report []byte) {
		top := t.TempDir()
		folder, err := Create(filepath.Join(top, "dump"))
		must(t, err)
		defer folder.Close()
		refusal := folder.Add("master/1", part(t, name, report))
		for path := range fuzzing.Files(t, top) {
			if !strings.HasPrefix(path, "dump/units/master-1/") && (refusal != nil || !strings.HasPrefix(path+"/", "dump/"+ClusterDir+"/")) {
				t.Errorf("it writes %q", path)
			}
		}
		must(t, folder.Add("master/0", part(t, ClusterDir+"/events.txt", ofMaster)))
		summary, err := folder.Finish(Model{}, new(Redactor), time.Unix(0, 0))
		must(t, err)
		must(t, folder.Pack(io.Discard, "dump"))
		files := fuzzing.Files(t, top)
		if refusal != nil && files["dump/"+ClusterDir+"/events.txt"] == "" {
			t.Errorf("it is refused with %v, and the next master's events are lost", refusal)
		}
		if strings.ContainsAny(summary+files["dump/"+TimelineFile], "\x1b\r\x00") {
			t.Errorf("it can steer a terminal: %q", summary)
		}
	})
}
