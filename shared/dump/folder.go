package dump

import (
	"archive/tar"
	"cmp"
	"compress/gzip"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"strings"
	"sync"
	"time"

	"coven/shared/ledger"
	"coven/shared/relation"
)

// The files at the top of a dump.
const (
	SummaryFile  = "summary.txt"
	TimelineFile = "timeline.txt"
)

// Folder is a dump that is being put together. Parts may be added at the same time.
type Folder struct {
	root *os.Root

	mu       sync.Mutex
	reports  map[ledger.Unit]report
	cluster  *Findings
	gaps     []string
	timeline timeline
}

// Create makes a folder that only its owner can enter, or takes an empty one.
func Create(dir string) (*Folder, error) {
	if entries, _ := os.ReadDir(dir); len(entries) > 0 {
		return nil, fmt.Errorf("cannot dump into %s: it is not empty; name a new folder", dir)
	}
	err := os.MkdirAll(dir, 0o700)
	if err == nil {
		err = os.Chmod(dir, 0o700)
	}
	var root *os.Root
	if err == nil {
		root, err = os.OpenRoot(dir)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot dump into %s: %w; name another folder", dir, err)
	}
	return &Folder{root: root, reports: map[ledger.Unit]report{}}, nil
}

// Close closes the folder's handle. The files stay.
func (f *Folder) Close() error { return f.root.Close() }

// Gap notes what could not be collected from a unit.
func (f *Folder) Gap(unit ledger.Unit, text string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.gaps = append(f.gaps, fmt.Sprintf("%s: %s", unit, text))
}

// Add unpacks a unit's part. On an error, the files that came before it stay.
func (f *Folder) Add(unit ledger.Unit, part io.Reader) error {
	dir := path.Join("units", strings.ReplaceAll(string(unit), "/", "-"))
	if err := f.root.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	// With a root of its own, a unit cannot write over another's files or the summary.
	root, err := f.root.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	r, err := extract(root, part)
	if err != nil {
		return fmt.Errorf("cannot get its part: %w", err)
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.timeline.add(string(unit)+" ", r.Machine.Timeline)
	f.reports[unit] = report{Machine: Findings{Problems: r.Machine.Problems}, Gaps: r.Gaps, Cuts: r.Cuts}
	if r.Cluster == nil || f.cluster != nil {
		return root.RemoveAll(ClusterDir)
	}
	if err := f.root.Rename(path.Join(dir, ClusterDir), ClusterDir); err != nil {
		return err
	}
	// All masters report the same cluster, so only the first one's report is kept.
	f.cluster = r.Cluster
	f.timeline.add("", r.Cluster.Timeline)
	return nil
}

// extract unpacks a part, which is untrusted input: it creates only regular files, inside root and within the limits.
func extract(root *os.Root, part io.Reader) (r report, err error) {
	zip, err := gzip.NewReader(part)
	if err != nil {
		return r, err
	}
	archive := tar.NewReader(zip)
	for files, room := 0, int64(maxPartBytes); ; files++ {
		h, err := archive.Next()
		switch {
		case errors.Is(err, io.EOF):
			return r, errors.New("it ends early")
		case err != nil:
			return r, err
		case h.Typeflag != tar.TypeReg || !fs.ValidPath(h.Name):
			return r, fmt.Errorf("%.100q is not a plain file inside it", h.Name)
		case h.Name == reportFile:
			err := json.NewDecoder(io.LimitReader(archive, maxReportBytes)).Decode(&r)
			return r, err
		case h.Size > room || files >= maxPartFiles:
			return r, fmt.Errorf("it is over the limit of %d files or %d MiB", maxPartFiles, maxPartBytes>>20)
		}
		room -= h.Size
		if err := create(root, h.Name, archive); err != nil {
			return r, err
		}
	}
}

func create(root *os.Root, name string, content io.Reader) error {
	if err := root.MkdirAll(path.Dir(name), 0o700); err != nil {
		return err
	}
	file, err := root.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	_, err = io.Copy(file, content)
	return cmp.Or(err, file.Close())
}

// Model is the ledger, the records and the lost units, as whoever takes the dump sees them.
type Model struct {
	View relation.View
	Lost func(ledger.Unit) bool
}

// Finish writes the files about the whole model, and returns the summary. r redacts those files; the parts are
// redacted already.
func (f *Folder) Finish(m Model, r *Redactor, now time.Time) (string, error) {
	for _, g := range m.View.Grants {
		if s := m.View.Records[g.Unit].Status; !s.Since.IsZero() {
			f.timeline.add(string(g.Unit)+" ", []Entry{{s.Since, statusSource, r.Text("has been " + describe(s))}})
		}
	}
	spec, specErr := indented(m.View.Spec)
	ledgerText, ledgerErr := indented(m.View.Ledger)
	records, recordsErr := indented(m.View.Records)
	timeline := f.timeline.render()
	summary := f.summary(m, r, now)
	err := cmp.Or(specErr, ledgerErr, recordsErr)
	for _, file := range [][2]string{
		{SummaryFile, summary}, {TimelineFile, timeline}, {"spec.json", r.Text(spec)}, {"ledger.json", r.Text(ledgerText)}, {"relations.json", r.Text(records)},
	} {
		err = cmp.Or(err, create(f.root, file[0], strings.NewReader(file[1])))
	}
	if err != nil {
		return summary, fmt.Errorf("cannot write the dump: %w", err)
	}
	return summary, nil
}

// Pack writes a finished folder as a .tar.gz, under top and with the summary first.
func (f *Folder) Pack(w io.Writer, top string) error {
	names := []string{SummaryFile, TimelineFile}
	err := fs.WalkDir(f.root.FS(), ".", func(name string, d fs.DirEntry, err error) error {
		if err == nil && !d.IsDir() && name != SummaryFile && name != TimelineFile {
			names = append(names, name)
		}
		return err
	})
	zip := gzip.NewWriter(w)
	p := Part{tar: tar.NewWriter(zip), err: err}
	for _, name := range names {
		data, err := f.root.ReadFile(name)
		p.err = cmp.Or(p.err, err)
		p.write(path.Join(top, name), data)
	}
	if err := cmp.Or(p.err, p.tar.Close(), zip.Close()); err != nil {
		return fmt.Errorf("cannot pack the dump: %w", err)
	}
	return nil
}
