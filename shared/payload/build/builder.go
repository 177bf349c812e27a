package build

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sync/errgroup"

	"coven/shared/payload"
)

// builder makes a payload while it holds the cache's lock.
type builder struct {
	recipe recipe
	host   host
	cache  cache
	report func(Progress)
	// work is this build's scratch folder.
	work string
	// cgoEnv has cgo build for another architecture.
	cgoEnv  []string
	sysroot sysroot
	// unnoted says why the packages in a part could not be noted. Only a release needs them, so the build goes on.
	unnoted error
}

// run makes the missing parts, and puts the payload at dir.
func (b *builder) run(ctx context.Context, dir string) (err error) {
	outputs, programs := b.missing()
	if slices.ContainsFunc(programs, (*program).needsCgo) {
		if err := b.recipe.checkCTools(ctx); err != nil {
			return err
		}
	}
	// A killed build leaves its scratch folder, and perhaps a compiler that still writes there. So each build uses a
	// new subfolder, and ignores errors in removing the old ones.
	scratch := b.cache.path("work")
	_ = os.RemoveAll(scratch)
	defer func() { _ = os.RemoveAll(scratch) }()
	if err := os.MkdirAll(scratch, 0o755); err != nil {
		return err
	}
	if b.work, err = os.MkdirTemp(scratch, ""); err != nil {
		return err
	}
	if b.recipe.isCrossed() {
		if err := b.prepareCross(ctx, outputs, programs); err != nil {
			return err
		}
	}
	if err := b.makeParts(ctx, outputs, programs); err != nil {
		return err
	}
	b.report(Progress{Step: StepAssembling})
	for _, o := range b.recipe.outputs {
		if o.takesPackages() && (slices.ContainsFunc(outputs, o.sameFile) || !o.derived() && slices.Contains(programs, o.Program)) {
			b.unnoted = errors.Join(b.unnoted, b.notePackages(ctx, o))
		}
	}
	return b.publish(dir)
}

// missing returns the derived outputs to make and the programs to compile.
func (b *builder) missing() (outputs []output, programs []*program) {
	for _, o := range b.recipe.outputs {
		if b.cache.has(o.key(b.host)) {
			continue
		}
		if o.derived() || o.Vendored != nil {
			outputs = append(outputs, o)
		}
		if o.Vendored != nil {
			continue
		}
		key := o.Program.key(b.host)
		if !slices.ContainsFunc(programs, func(p *program) bool { return p.key(b.host) == key }) && !b.cache.has(key) {
			programs = append(programs, o.Program)
		}
	}
	return outputs, programs
}

// makeParts compiles the programs, and makes each output once its program is there.
func (b *builder) makeParts(ctx context.Context, outputs []output, programs []*program) error {
	linked := make(map[string]chan struct{})
	var compiled []*program
	for _, p := range programs {
		if p.Module != nil {
			linked[p.key(b.host)], compiled = make(chan struct{}), append(compiled, p)
		} else if err := b.copyPrebuilt(p); err != nil {
			return fmt.Errorf("cannot copy %s: %w", p.File, err)
		}
	}
	group, ctx := errgroup.WithContext(ctx)
	b.startCompiling(ctx, group, compiled, func(p *program, binary string) error {
		if err := b.cache.put(p.key(b.host), binary); err != nil {
			return fmt.Errorf("cannot keep %s: %w", p.Name, err)
		}
		close(linked[p.key(b.host)])
		return nil
	})
	for _, o := range outputs {
		group.Go(func() error {
			if o.Program != nil {
				if err := await(ctx, linked[o.Program.key(b.host)]); err != nil {
					return err
				}
			}
			if err := b.derive(ctx, o); err != nil {
				return fmt.Errorf("cannot make %s: %w", o.File.Path, err)
			}
			return nil
		})
	}
	return group.Wait()
}

// copyPrebuilt copies a prebuilt program into the cache. A link would not do, because the user may overwrite the original.
func (b *builder) copyPrebuilt(p *program) error {
	copied := filepath.Join(b.work, p.key(b.host))
	if err := copyFile(p.File, copied); err != nil {
		return err
	}
	if sum, _, err := payload.Checksum(copied); err != nil || sum != p.SHA256 {
		return cmp.Or(err, errors.New("it changed meanwhile; let its build finish, and try again"))
	}
	return b.cache.put(p.key(b.host), copied)
}

// startCompiling runs one compilation for each module. All download at once. A
// module with nothing to download compiles meanwhile, and the others wait for it
// so as not to compile the standard library a second time.
func (b *builder) startCompiling(ctx context.Context, group *errgroup.Group, programs []*program, finished func(*program, string) error) {
	byModule := make(map[*module][]*program)
	for _, p := range programs {
		byModule[p.Module] = append(byModule[p.Module], p)
	}
	meter := newMeter(b.report, len(byModule))
	var first *module
	var firstDone chan struct{}
	for m := range byModule {
		if m.standalone() {
			first, firstDone = m, make(chan struct{})
		}
	}
	for m, programs := range byModule {
		c := &compilation{
			goTool: b.host.goTool, module: m, programs: programs,
			src: filepath.Join(b.work, m.Name, "src"), dir: filepath.Join(b.work, m.Name), meter: meter, finished: finished,
		}
		if m.Cgo {
			c.env = b.cgoEnv
		}
		group.Go(func() error {
			if err := c.prepare(ctx); err != nil {
				return err
			}
			if m == first {
				defer close(firstDone)
			} else if err := await(ctx, firstDone); err != nil {
				return err
			}
			return c.run(ctx)
		})
	}
}

// await waits for done to close. A nil channel stands for nothing to wait for.
func await(ctx context.Context, done <-chan struct{}) error {
	if done == nil {
		return nil
	}
	select {
	case <-done:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

func (b *builder) derive(ctx context.Context, o output) error {
	key := o.key(b.host)
	path := filepath.Join(b.work, key)
	if err := b.write(ctx, o, path); err != nil {
		return err
	}
	return b.cache.put(key, path)
}

func (b *builder) write(ctx context.Context, o output, path string) error {
	if o.Vendored != nil {
		return o.Vendored.write(ctx, b.host.goTool, path)
	}
	binary := b.cache.partPath(o.Program.key(b.host))
	// A checksum does not cover the mode, which a copy of the cache may have lost.
	if err := os.Chmod(binary, 0o755); err != nil {
		return err
	}
	return o.write(ctx, b.host, b.recipe.manifest.Arch, binary, path)
}

// publish gathers the parts beside a manifest and renames the folder to dir, so
// that a payload is either whole or absent.
func (b *builder) publish(dir string) error {
	staged := filepath.Join(b.work, "payload")
	manifest := b.recipe.manifest
	for _, o := range b.recipe.outputs {
		key, file := o.key(b.host), o.File
		part, err := b.cache.part(key)
		if err != nil {
			return err
		}
		file.SHA256, file.Size = part.SHA256, part.Size
		manifest.Files = append(manifest.Files, file)
		if err := b.cache.export(key, filepath.Join(staged, file.Path), file.Mode()); err != nil {
			return err
		}
	}
	data, err := json.MarshalIndent(manifest, "", "  ")
	if err != nil {
		return err
	}
	if err := os.WriteFile(filepath.Join(staged, payload.ManifestName), append(data, '\n'), 0o644); err != nil {
		return err
	}
	// A damaged payload at dir moves to the scratch folder, and is deleted with it.
	if err := os.Rename(dir, filepath.Join(b.work, "damaged")); err != nil && !os.IsNotExist(err) {
		return err
	}
	return os.Rename(staged, dir)
}
