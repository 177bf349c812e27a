package unit

import (
	"archive/tar"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path"
	"slices"
	"strings"

	"coven/charms/dispatch/internal/hook"
	"coven/shared/agent/phase"
	"coven/shared/catalog"
	"coven/shared/image"
	"coven/shared/payload"
	"coven/shared/spec"
	"coven/shared/text"
)

// manifestSets reads the named sets of extra manifests from the masters' resource. They cannot be
// options under Juju, since a charm lists all of its options, and a secret holds less than a megabyte.
type manifestSets struct {
	juju    *hook.Context
	machine *machine
	rerun   *rerun
}

// read adds the sets to the options. Every hook asks Juju for the resource, so that a new leader never offers an old one.
func (m manifestSets) read(ctx context.Context, rel relations, opts *options) error {
	if !m.machine.isMaster() {
		return nil
	}
	file, err := m.juju.Resource(ctx, catalog.ManifestsResource)
	if err != nil {
		return m.unfetched(ctx, rel, opts, err)
	}
	sets, err := m.readChecked(file)
	if err != nil {
		opts.incomplete = true
		return phase.Blocked("cannot use the %s resource: %v; correct it, and run: juju attach-resource %s %[1]s=FILE.tar.gz", catalog.ManifestsResource, err, opts.wanted.App)
	}
	for option, value := range sets {
		opts.wanted.Options[option] = string(opts.secrets.Add(value))
	}
	return nil
}

// unfetched decides what a failed download means. The resource is optional, and Juju fails the same way if none is attached.
// But one cannot be detached, so once there are sets, the failure must not be taken for their removal.
func (m manifestSets) unfetched(ctx context.Context, rel relations, opts *options, cause error) (err error) {
	var last offer
	if rel.home != "" {
		last, err = offerKey.Get(ctx, rel.mastersBag())
	}
	if err == nil && (last.Application == nil || !slices.ContainsFunc(slices.Collect(maps.Keys(last.Application.Options)), catalog.IsNamedSet)) {
		// That hook may mean that the first one has just been attached.
		if m.juju.Hook == "upgrade-charm" {
			m.rerun.request()
		}
		return nil
	}
	opts.incomplete = true
	return fmt.Errorf("cannot fetch the %s resource: %w", catalog.ManifestsResource, cmp.Or(err, cause))
}

// readChecked returns the sets in an archive. It parses them only once, since that takes seconds.
func (m manifestSets) readChecked(file string) (spec.Options, error) {
	sum, _, err := payload.Checksum(file)
	if err != nil {
		return nil, err
	}
	archive, err := os.Open(file)
	if err != nil {
		return nil, err
	}
	defer archive.Close()
	sets, err := readSets(archive)
	if err != nil || sum == m.machine.state.Manifests {
		return sets, err
	}
	if faults := (spec.Application{Role: catalog.Master, Options: sets}).WithDefaults().Check(m.juju.Unit.App()); len(faults) > 0 {
		return nil, faults[0]
	}
	m.machine.state.Manifests = sum
	return sets, m.machine.save()
}

// readSets reads a tar archive with a file NAME.yaml for each set. An empty file has no sets.
func readSets(r io.Reader) (spec.Options, error) {
	const notAnArchive = "it is not a whole archive of tar and gzip: %w"
	plain, err := image.Decompress(r)
	if err != nil {
		return nil, fmt.Errorf(notAnArchive, err)
	}
	defer plain.Close()
	sets, total := spec.Options{}, 0
	for archive := tar.NewReader(plain); ; {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return sets, nil
		} else if err != nil {
			return nil, fmt.Errorf(notAnArchive, err)
		}
		name := path.Base(header.Name)
		// macOS adds a hidden file for each real one, and git a header for the whole archive.
		if header.Typeflag == tar.TypeDir || header.Typeflag == tar.TypeXGlobalHeader || strings.HasPrefix(name, ".") {
			continue
		}
		option := catalog.SetPrefix + strings.TrimSuffix(name, path.Ext(name))
		switch {
		case header.Typeflag != tar.TypeReg:
			return nil, fmt.Errorf("%q is not a regular file, so pack it with tar's --dereference", header.Name)
		case !slices.Contains([]string{".yaml", ".yml", ".json"}, path.Ext(name)) || !catalog.IsNamedSet(option):
			return nil, fmt.Errorf("%q is not named NAME.yaml, where %s", header.Name, catalog.SetNameRule)
		case sets[option] != "":
			return nil, fmt.Errorf("two files are for %s", option)
		}
		value, err := text.ReadUpTo(archive, catalog.MaxSetBytes)
		if err != nil {
			return nil, fmt.Errorf("%q: %w", header.Name, err)
		}
		// That is what a command which failed leaves behind.
		if sets[option] = strings.TrimRight(value, "\n"); sets[option] == "" {
			return nil, fmt.Errorf("%q is empty, so leave it out to remove its set", header.Name)
		}
		if total += len(value); total > catalog.MaxManifestBytes {
			return nil, fmt.Errorf("its files are larger than the limit of %d MiB", catalog.MaxManifestBytes>>20)
		}
	}
}
