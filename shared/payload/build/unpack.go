package build

import (
	"fmt"
	"os"

	"coven/shared/payload"
)

func (c cache) unpackedDir(id string) string { return c.path(fmt.Sprintf("unpacked-%.16s", id)) }

// Unpacked returns the payload with the ID, if Unpack has put it in the cache.
// It checks the sizes and times of the files, not their checksums.
func Unpacked(root, id string) (*payload.Payload, bool) {
	c, err := openCache(root)
	if err != nil {
		return nil, false
	}
	p, err := payload.Open(c.unpackedDir(id))
	if err != nil || p.ID != id || !isComplete(p) || !isUntouched(p) {
		return nil, false
	}
	return p, true
}

// Unpack puts a packed payload in the cache, with every checksum verified. It writes only what is missing or
// damaged. Each file is written atomically, so it takes no lock, and need not wait for a build.
func Unpack(root, file string) (p *payload.Payload, err error) {
	defer func() {
		if err != nil {
			err = fmt.Errorf("cannot unpack payload %s: %w", file, err)
		}
	}()
	c, err := openCache(root)
	if err != nil {
		return nil, err
	}
	packed, err := os.Open(file)
	if err != nil {
		return nil, err
	}
	defer packed.Close()
	archive, err := payload.ReadArchive(packed)
	if err != nil {
		return nil, err
	}
	defer archive.Close()
	dir := c.unpackedDir(archive.ID)
	if err := archive.UnpackAll(dir); err != nil {
		return nil, fmt.Errorf("%w; check the file against its published checksum, and that %s has room", err, root)
	}
	return payload.Open(dir)
}
