// Package podlog reads the logs of kube-system's containers from a machine's
// disk. That needs neither the API, the kubelet nor the container runtime.
package podlog

import (
	"cmp"
	"context"
	_ "embed"
	"errors"
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"coven/cli/provider"
	"coven/shared/waiting"
)

const (
	// defaultDir has NAMESPACE_POD_UID/CONTAINER/RESTARTS.log. The kubelet rotates a file by renaming it, and compresses it later.
	defaultDir = "/var/log/pods"
	// maxEntry is the most that a runtime writes in one line of a file.
	maxEntry  = 17 << 10
	pollEvery = time.Second
)

// Run runs a program on the machine, and returns its output.
type Run func(ctx context.Context, args ...string) (string, error)

// Line is one line that a container printed.
type Line struct {
	Time time.Time
	Text string
}

type file struct {
	inode, size int64
	path        string
}

func (f file) container() string { return path.Base(path.Dir(f.path)) }
func (f file) compressed() bool  { return strings.HasSuffix(f.path, ".gz") }

//go:embed list.sh
var listScript string

func list(ctx context.Context, run Run, dir string) (files []file, err error) {
	out, err := run(ctx, "sh", "-c", listScript, "sh", dir)
	if err != nil {
		return nil, err
	}
	for line := range strings.Lines(out) {
		var f file
		if _, err := fmt.Sscan(line, &f.inode, &f.size, &f.path); err != nil {
			return nil, fmt.Errorf("cannot read the list of log files: %w", err)
		}
		files = append(files, f)
	}
	return files, nil
}

// Containers names the containers of kube-system that have a log on the machine.
func Containers(ctx context.Context, run Run) (names []string, err error) {
	files, err := list(ctx, run, defaultDir)
	for _, f := range files {
		names = append(names, f.container())
	}
	return slices.Compact(slices.Sorted(slices.Values(names))), err
}

// Reader reads the logs of some containers, across their restarts.
type Reader struct {
	Run        Run
	Containers []string

	// dir replaces defaultDir in tests.
	dir string
	// offsets has how far each file was read. It is keyed by inode, which a rotation keeps.
	offsets map[int64]int64
}

func (r *Reader) files(ctx context.Context) ([]file, error) {
	files, err := list(ctx, r.Run, cmp.Or(r.dir, defaultDir))
	return slices.DeleteFunc(files, func(f file) bool { return !slices.Contains(r.Containers, f.container()) }), err
}

// Past passes on at least the last lines of each file, or all for a negative number.
// The files come in no order.
func (r *Reader) Past(ctx context.Context, lines int, take func(Line)) error {
	files, err := r.files(ctx)
	if err != nil {
		return err
	}
	r.offsets = map[int64]int64{}
	count := 0
	for _, f := range files {
		if f.compressed() {
			continue
		}
		if lines >= 0 && int64(lines) < f.size/maxEntry {
			r.offsets[f.inode] = f.size - int64(lines+1)*maxEntry
		}
		if err := r.readOn(ctx, f, func(l Line) { count++; take(l) }); err != nil {
			return err
		}
	}
	for _, f := range files {
		if f.compressed() && (lines < 0 || count < lines) {
			text, err := r.Run(ctx, "gzip", "--decompress", "--stdout", f.path)
			if err != nil {
				return err
			}
			parse(text, take)
		}
	}
	return nil
}

// Follow passes on the lines that come after those of Past, until ctx ends.
func (r *Reader) Follow(ctx context.Context, take func(Line)) error {
	for waiting.Sleep(ctx, pollEvery) {
		if err := r.poll(ctx, take); err != nil {
			return err
		}
	}
	return ctx.Err()
}

func (r *Reader) poll(ctx context.Context, take func(Line)) error {
	files, err := r.files(ctx)
	if err != nil {
		return err
	}
	before := r.offsets
	r.offsets = map[int64]int64{}
	var lines []Line
	for _, f := range files {
		if f.compressed() {
			continue
		}
		// A smaller file is a new one that got a deleted one's inode.
		if before[f.inode] <= f.size {
			r.offsets[f.inode] = before[f.inode]
		}
		err := r.readOn(ctx, f, func(l Line) { lines = append(lines, l) })
		// A file that was renamed or deleted since the listing is left to the next one.
		if _, gone := errors.AsType[*provider.ExitError](err); err != nil && !gone {
			return err
		}
	}
	slices.SortStableFunc(lines, func(a, b Line) int { return a.Time.Compare(b.Time) })
	for _, l := range lines {
		take(l)
	}
	return nil
}

// readOn reads a file from its offset to its last whole line.
func (r *Reader) readOn(ctx context.Context, f file, take func(Line)) error {
	offset := r.offsets[f.inode]
	if offset >= f.size {
		return nil
	}
	text, err := r.Run(ctx, "dd", "if="+f.path, "bs=64K", "iflag=skip_bytes,count_bytes", "status=none",
		"skip="+strconv.FormatInt(offset, 10), "count="+strconv.FormatInt(f.size-offset, 10))
	if err == nil {
		r.offsets[f.inode] += int64(parse(text, take))
	}
	return err
}

// parse reads entries of the form "TIME STREAM TAG TEXT", where the tag P marks a
// part of a longer line. It returns how many bytes it is done with.
func parse(text string, take func(Line)) (done int) {
	parts := map[string]Line{}
	for entry := range strings.Lines(text) {
		entry, whole := strings.CutSuffix(entry, "\n")
		if !whole {
			break
		}
		done += len(entry) + 1
		// What has no time is the end of an entry, where the reading began.
		fields := append(strings.SplitN(entry, " ", 4), "", "", "")
		if at, err := time.Parse(time.RFC3339Nano, fields[0]); err == nil {
			stream := fields[1]
			if parts[stream] = (Line{at, parts[stream].Text + fields[3]}); fields[2] != "P" {
				take(parts[stream])
				delete(parts, stream)
			}
		}
	}
	// A container that dies may leave its last words without a line end.
	for _, part := range parts {
		take(part)
	}
	return done
}
