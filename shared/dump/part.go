// Package dump collects what helps to understand a fault, and keeps secrets out
// of it. Each unit sends a part, and a folder joins the parts under one summary
// and one timeline.
package dump

import (
	"archive/tar"
	"cmp"
	"compress/gzip"
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"time"
)

// Timeout bounds the collecting of one unit's part.
const Timeout = time.Minute

const (
	maxFileBytes = 8 << 20
	maxPartBytes = 128 << 20
	maxPartFiles = 4000
	// maxTextBytes bounds one line of the summary or the timeline.
	maxTextBytes = 1000
	// maxReportBytes is more than the bounded journals and Events can fill.
	maxReportBytes = 256 << 20

	// reportFile ends a part, and so shows that it is whole.
	reportFile = "report.json"
	// ClusterDir has the files that a master got from the Kubernetes API.
	ClusterDir = "cluster"
)

// Options say what to collect besides the usual.
type Options struct {
	// Workloads adds the logs of pods outside kube-system, which may hold what only their owners know to be secret.
	Workloads bool `json:"workloads,omitempty"`
}

// Entry is one line of the timeline.
type Entry struct {
	Time   time.Time `json:"time"`
	Source string    `json:"source"`
	Text   string    `json:"text"`
}

// Findings are what goes into the summary and the timeline.
type Findings struct {
	Problems []string `json:"problems,omitempty"`
	Timeline []Entry  `json:"timeline,omitempty"`
}

type report struct {
	Machine Findings `json:"machine"`
	// Cluster is set if the Kubernetes API answered.
	Cluster *Findings `json:"cluster,omitempty"`
	Gaps    []string  `json:"gaps,omitempty"`
	Cuts    []string  `json:"cuts,omitempty"`
}

// Part writes a unit's share of a dump as a .tar.gz. All that it takes is redacted.
type Part struct {
	redactor *Redactor
	zip      *gzip.Writer
	tar      *tar.Writer
	report   report
	// left counts the files that did not fit.
	bytes, files, left int
	err                error
}

// NewPart starts a part.
func NewPart(w io.Writer, r *Redactor) *Part {
	// This fails only for an invalid level.
	zip, _ := gzip.NewWriterLevel(w, gzip.BestSpeed)
	return &Part{redactor: r, zip: zip, tar: tar.NewWriter(zip)}
}

// File adds a file. One that is too long keeps its end.
func (p *Part) File(name, text string) {
	if text = p.redactor.Text(text); len(text) > maxFileBytes {
		text = wholeLines(text[len(text)-maxFileBytes:])
		p.Cut("%s has only its last %d KiB", name, maxFileBytes>>10)
	}
	if p.bytes+len(text) > maxPartBytes || p.files >= maxPartFiles {
		p.left++
		return
	}
	p.bytes, p.files = p.bytes+len(text), p.files+1
	p.write(name, []byte(text))
}

// JSON adds a value as a file.
func (p *Part) JSON(name string, v any) {
	text, err := indented(v)
	if err != nil {
		p.Gap("%s: %v", name, err)
		return
	}
	p.File(name, text)
}

// Gap notes what could not be collected.
func (p *Part) Gap(format string, args ...any) {
	p.report.Gaps = append(p.report.Gaps, p.line(fmt.Sprintf(format, args...)))
}

// Cut notes what a limit has shortened.
func (p *Part) Cut(format string, args ...any) {
	p.report.Cuts = append(p.report.Cuts, p.line(fmt.Sprintf(format, args...)))
}

// Cluster adds the findings from the Kubernetes API.
func (p *Part) Cluster(f Findings) {
	p.report.Cluster = new(Findings)
	p.add(p.report.Cluster, f)
}

func (p *Part) add(to *Findings, f Findings) {
	for _, problem := range f.Problems {
		to.Problems = append(to.Problems, p.line(problem))
	}
	for _, e := range f.Timeline {
		to.Timeline = append(to.Timeline, Entry{e.Time.UTC(), p.line(e.Source), p.line(e.Text)})
	}
}

// line redacts before it shortens, since half a secret is not recognised.
func (p *Part) line(text string) string {
	if text = p.redactor.Text(text); len(text) > maxTextBytes {
		return strings.ToValidUTF8(text[:maxTextBytes], "") + "..."
	}
	return text
}

// Close ends the part, and returns the first error in writing it.
func (p *Part) Close() error {
	if p.left > 0 {
		p.Cut("%d files are left out, past the limit of %d files or %d MiB", p.left, maxPartFiles, maxPartBytes>>20)
	}
	data, err := json.Marshal(p.report)
	p.write(reportFile, data)
	if err := cmp.Or(err, p.err, p.tar.Close(), p.zip.Close()); err != nil {
		return fmt.Errorf("cannot send the dump: %w", err)
	}
	return nil
}

func (p *Part) write(name string, data []byte) {
	if p.err == nil {
		p.err = p.tar.WriteHeader(&tar.Header{Name: name, Mode: 0o600, Size: int64(len(data)), ModTime: time.Now()})
	}
	if p.err == nil {
		_, p.err = p.tar.Write(data)
	}
}

// wholeLines drops the first line of a text whose start was cut off: it may be half a secret.
func wholeLines(text string) string {
	_, rest, _ := strings.Cut(text, "\n")
	return rest
}

func indented(v any) (string, error) {
	var text strings.Builder
	e := json.NewEncoder(&text)
	e.SetEscapeHTML(false)
	e.SetIndent("", "  ")
	err := e.Encode(v)
	return text.String(), err
}
