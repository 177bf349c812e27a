package build

import (
	"bytes"
	"context"
	"debug/elf"
	"encoding/json"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/mod/semver"
	"golang.org/x/sync/errgroup"
)

// collectInterval is how often finished programs are looked for: the go command
// does not announce them.
const collectInterval = 250 * time.Millisecond

// compilation builds some programs of one module with a single go command,
// which keeps every core busy and compiles each shared package once.
type compilation struct {
	goTool   goTool
	module   *module
	programs []*program
	// src is where the module is, or is written. dir takes the output, on the cache's file system.
	src, dir string
	// env overrides the usual settings of the go command.
	env   []string
	meter *meter
	// finished takes each program's binary as soon as it is linked.
	finished func(p *program, binary string) error
}

// listedPackage is the part of "go list -json" that the time estimate needs.
type listedPackage struct {
	ImportPath string
	Name       string
	Dir        string
	GoFiles    []string
	Deps       []string
	Stale      bool
}

func (c *compilation) call(programs []*program, verb string, flags ...string) goCall {
	args := slices.Concat([]string{verb}, flags, c.module.Flags)
	for _, p := range programs {
		args = append(args, p.Package)
	}
	cgo := "CGO_ENABLED=0"
	if c.module.Cgo {
		cgo = "CGO_ENABLED=1"
	}
	// Compilers are short-lived, so less garbage collection saves much of their time. The memory limit keeps the large
	// links from growing without bound as a result.
	env := []string{cgo, "GOARCH=" + c.module.arch(), "GOGC=400", "GOMEMLIMIT=2GiB", "GOTMPDIR=" + filepath.Join(c.dir, "tmp")}
	return goCall{dir: c.src, args: args, env: append(env, c.env...)}
}

// prepare downloads the modules and tells the meter how much there is to do.
func (c *compilation) prepare(ctx context.Context) error {
	sources := slices.Clone(c.module.Files)
	for _, p := range c.programs {
		sources = append(sources, p.Sources...)
	}
	if err := writeSources(c.src, sources); err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Join(c.dir, "tmp"), 0o755); err != nil {
		return err
	}
	mains, tests := c.split()
	packages, err := c.list(ctx, mains)
	if err != nil {
		return err
	}
	tested, err := c.list(ctx, tests, "-test")
	if err != nil {
		return err
	}
	c.meter.expect(c.tasks(append(packages, tested...)))
	return nil
}

// split separates the test programs from the others, which need different go commands.
func (c *compilation) split() (mains, tests []*program) {
	for _, p := range c.programs {
		if p.Test {
			tests = append(tests, p)
		} else {
			mains = append(mains, p)
		}
	}
	return mains, tests
}

func (c *compilation) list(ctx context.Context, programs []*program, flags ...string) ([]listedPackage, error) {
	if len(programs) == 0 {
		return nil, nil
	}
	var listing bytes.Buffer
	// Unless asked for EmbedFiles, go list skips them and takes every package that
	// embeds a file, and all that import one, for stale.
	call := c.call(programs, "list", append(flags, "-deps", "-json=ImportPath,Name,Dir,GoFiles,EmbedFiles,Deps,Stale")...)
	// The go command downloads as many modules at once as it has processors.
	call.env = append(call.env, "GOMAXPROCS=16")
	call.stdout = &listing
	call.progress = func(line string) bool {
		downloading := strings.HasPrefix(line, "go: downloading ")
		if downloading {
			c.meter.downloading()
		}
		return downloading
	}
	if err := c.goTool.run(ctx, call); err != nil {
		return nil, fmt.Errorf("cannot fetch the modules of %s: %w\ncheck the network and GOPROXY, then try again: what is done is kept", c.names(), err)
	}
	var packages []listedPackage
	for decoder := json.NewDecoder(&listing); decoder.More(); {
		var p listedPackage
		if err := decoder.Decode(&p); err != nil {
			return nil, fmt.Errorf("cannot read the output of go list: %w", err)
		}
		packages = append(packages, p)
	}
	return packages, nil
}

// tasks lists the packages that Go's cache lacks, and the links.
func (c *compilation) tasks(packages []listedPackage) map[task]time.Duration {
	tasks := make(map[task]time.Duration)
	for _, p := range packages {
		switch {
		case p.Name == "main":
			tasks[c.linkTask(p.ImportPath)] = linkCost(len(p.Deps))
		case p.Stale:
			tasks[task{module: c.module.Name, name: p.ImportPath}] = compileCost(sourceBytes(p))
		}
	}
	return tasks
}

func (c *compilation) linkTask(pkg string) task {
	return task{module: c.module.Name, name: binaryName(pkg), link: true}
}

func sourceBytes(p listedPackage) (total int64) {
	for _, name := range p.GoFiles {
		// A file that cannot be read only skews the estimate; the compiler reports it.
		if info, err := os.Stat(filepath.Join(p.Dir, name)); err == nil {
			total += info.Size()
		}
	}
	return total
}

// run compiles and links. Programs are handed over while the rest still compile,
// so their images are made meanwhile and an interruption loses none of them.
func (c *compilation) run(ctx context.Context) error {
	var calls []goCall
	mains, tests := c.split()
	out := filepath.Join(c.dir, "out") + "/"
	if len(mains) > 0 {
		calls = append(calls, c.call(mains, "build", "-v", "-o", out))
	}
	if len(tests) > 0 {
		// "go test" shows no progress, so "go list" compiles for it.
		calls = append(calls, c.call(tests, "list", "-test", "-export", "-v"), c.call(tests, "test", "-c", "-vet=off", "-o", out))
	}
	group, ctx := errgroup.WithContext(ctx)
	built := make(chan struct{})
	group.Go(func() error {
		for _, call := range calls {
			call.progress = func(line string) bool {
				c.meter.finish(task{module: c.module.Name, name: line})
				// A progress line is an import path, which has no spaces unless it is a test's. Any other line is an error.
				return !strings.Contains(line, " ") || strings.HasSuffix(line, ".test]") && line[0] != '#'
			}
			if err := c.goTool.run(ctx, call); err != nil {
				return fmt.Errorf("cannot compile %s: %w", c.names(), err)
			}
		}
		close(built)
		return nil
	})
	group.Go(func() error { return c.collect(ctx, built) })
	err := group.Wait()
	c.meter.finishModule(c.module.Name)
	return err
}

func (c *compilation) collect(ctx context.Context, built <-chan struct{}) error {
	ticker := time.NewTicker(collectInterval)
	defer ticker.Stop()
	waiting := c.programs
	for last := false; len(waiting) > 0; {
		if last {
			return fmt.Errorf("cannot find %s after compiling it", waiting[0].Name)
		}
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-built:
			last = true
		case <-ticker.C:
		}
		var rest []*program
		for _, p := range waiting {
			binary := filepath.Join(c.dir, "out", binaryName(p.importPath()))
			if !isCompleteELF(binary) {
				rest = append(rest, p)
				continue
			}
			if err := c.finished(p, binary); err != nil {
				return err
			}
			c.meter.finish(c.linkTask(p.importPath()))
		}
		waiting = rest
		c.meter.tick()
	}
	return nil
}

// isCompleteELF reports whether path is a program with all its sections. The go command normally renames a program
// into place, but may fall back to copying.
func isCompleteELF(path string) bool {
	info, err := os.Stat(path)
	if err != nil {
		return false
	}
	file, err := elf.Open(path)
	if err != nil {
		return false
	}
	defer func() { _ = file.Close() }()
	return !slices.ContainsFunc(file.Sections, func(s *elf.Section) bool {
		return s.Type != elf.SHT_NOBITS && s.Offset+s.FileSize > uint64(info.Size())
	})
}

// binaryName is the go command's name for a package's program: the last element
// of its path that is not a major version.
func binaryName(pkg string) string {
	if base := path.Base(pkg); semver.Major(base) != base {
		return base
	}
	return path.Base(path.Dir(pkg))
}

func (c *compilation) names() string {
	if len(c.programs) > 2 {
		return fmt.Sprintf("%s and %d other programs", c.programs[0].Name, len(c.programs)-1)
	}
	var names []string
	for _, p := range c.programs {
		names = append(names, p.Name)
	}
	return strings.Join(names, " and ")
}
