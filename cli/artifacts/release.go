package artifacts

import (
	"errors"
	"fmt"
	"path/filepath"
	"runtime"
	"strings"

	"coven/cli/progress"
	"coven/shared/host"
	"coven/shared/payload"
	"coven/shared/payload/build"
	"coven/shared/version"
)

// OpenPayload returns the payload in a folder, or that in a file, which it unpacks into the cache once.
func (s Store) OpenPayload(path string, progress progress.Reporter) (*payload.Payload, error) {
	p, err := payload.Open(path)
	if err != nil || !p.Packed {
		return p, err
	}
	if unpacked, ok := build.Unpacked(s.Cache, p.ID); ok {
		return unpacked, nil
	}
	return s.unpack(p, progress)
}

// unpack unpacks a payload's file into the cache. It also repairs a damaged earlier copy.
func (s Store) unpack(packed *payload.Payload, progress progress.Reporter) (*payload.Payload, error) {
	if _, done := build.Unpacked(s.Cache, packed.ID); !done {
		progress.Note("Unpacking " + packed.Dir + ", once.")
	}
	return build.Unpack(s.Cache, packed.Dir)
}

// published reports whether v is the payload that comes with this release.
func published(v build.Variant) bool { return version.IsRelease() && v.InRelease() }

// ReleaseFile is the name under which a release's payload is published.
func ReleaseFile() string {
	return fmt.Sprintf("coven-payload-%s-linux-%s.tar.zst", version.Version, runtime.GOARCH)
}

// releaseFolders are where that file may be, the best first: in the share folder,
// at the top of the unpacked release, and beside it. The programs are in lib/coven.
func (s Store) releaseFolders() []string {
	top := filepath.Dir(filepath.Dir(s.Programs))
	return []string{filepath.Join(top, "share", "coven"), top, filepath.Dir(top)}
}

// findRelease opens the file of this release's payload.
func (s Store) findRelease() (p *payload.Payload, found bool, err error) {
	for _, dir := range s.releaseFolders() {
		path := filepath.Join(dir, ReleaseFile())
		if !host.Exists(path) {
			continue
		}
		if p, err = payload.Open(path); err == nil && p.ID != version.Payload {
			err = fmt.Errorf("%s holds payload %.12s, and that of Coven %s is %.12s", path, p.ID, version.Version, version.Payload)
		}
		if err != nil {
			return nil, false, fmt.Errorf("%w; download it again", err)
		}
		return p, true, nil
	}
	return nil, false, nil
}

// releasePayload returns this release's payload, if the host has it in any form.
func (s Store) releasePayload(progress progress.Reporter) (p *payload.Payload, found bool, err error) {
	if p, found, err = s.findRelease(); found {
		p, err = s.unpack(p, progress)
	} else if err == nil {
		p, found = build.Unpacked(s.Cache, version.Payload)
	}
	return p, found, err
}

// PeekPayload returns v for reading its manifest, so it may be packed. It builds and writes nothing.
func (s Store) PeekPayload(v build.Variant) (*payload.Payload, error) {
	if published(v) {
		if p, ok := build.Unpacked(s.Cache, version.Payload); ok {
			return p, nil
		}
		if p, found, err := s.findRelease(); found || err != nil {
			return p, err
		}
	}
	if p, ok := v.Cached(s.Cache); ok {
		return p, nil
	}
	if published(v) {
		return nil, s.noRelease()
	}
	return nil, fmt.Errorf("%s holds no such payload of this Coven's; run %q", s.Cache, v.Command())
}

func (s Store) noRelease() error {
	return fmt.Errorf("cannot find the payload of Coven %s; download %s from where you got Coven, and put it in %s",
		version.Version, ReleaseFile(), s.releaseFolders()[0])
}

// explainBuild tells the user of a release how to do without the build that failed.
func (s Store) explainBuild(v build.Variant, err error) error {
	noGo := errors.Is(err, build.ErrNoGo)
	switch {
	case published(v) && noGo:
		return s.noRelease()
	case published(v):
		return errors.Join(s.noRelease(), err)
	case version.IsRelease() && noGo:
		return fmt.Errorf("the payload of this release is not one with %s; on a host with Go, run \"%s --output FILE\", and give that file with --payload\n%w",
			strings.Join(v.Flags(), " "), v.Command(), err)
	}
	return err
}
