package build

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"time"

	"github.com/gofrs/flock"
	"golang.org/x/sync/errgroup"

	"coven/shared/atomicfile"
	"coven/shared/payload"
)

const lockRetry = 200 * time.Millisecond

// DefaultCache returns $COVEN_CACHE, or else "coven" in the XDG cache folder.
func DefaultCache() (string, error) {
	if dir := os.Getenv("COVEN_CACHE"); dir != "" {
		return filepath.Abs(dir)
	}
	dir, err := os.UserCacheDir()
	if err != nil {
		return "", fmt.Errorf("cannot find the cache folder: %w; set COVEN_CACHE", err)
	}
	return filepath.Join(dir, "coven"), nil
}

// cache is the absolute path of the payloads' folder in COVEN_CACHE. It holds:
//
//	RECIPE-HOST/        a payload, whose files are hard links to parts
//	unpacked-ID/        a payload that came as one file
//	parts/KEY           a program, image or template, named by its inputs
//	parts/KEY.json      its checksum, written after it
//	parts/SUM.packages  the distribution's packages in the part with that checksum
//	work/               scratch space of the build that holds the lock
//	lock
type cache string

func openCache(root string) (cache, error) {
	if root == "" {
		return "", errors.New("no cache folder is given")
	}
	dir, err := filepath.Abs(filepath.Join(root, "payloads"))
	return cache(dir), err
}

func (c cache) path(elem ...string) string {
	return filepath.Join(string(c), filepath.Join(elem...))
}

// lock waits until no other build uses the cache. The kernel releases the lock
// of a build that dies.
func (c cache) lock(ctx context.Context, waiting func()) (unlock func(), err error) {
	if err := os.MkdirAll(c.path("parts"), 0o755); err != nil {
		return nil, fmt.Errorf("%w; set COVEN_CACHE to a folder that you can write", err)
	}
	lock := flock.New(c.path("lock"), flock.SetPermissions(0o644))
	locked, err := lock.TryLock()
	if err == nil && !locked {
		waiting()
		_, err = lock.TryLockContext(ctx, lockRetry)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot lock %s: %w", lock.Path(), err)
	}
	return func() { _ = lock.Unlock() }, nil
}

// part is the record of a cached file.
type part struct {
	SHA256 string `json:"sha256"`
	Size   int64  `json:"size"`
}

func (c cache) partPath(key string) string { return c.path("parts", key) }

func (c cache) part(key string) (part, error) {
	var p part
	data, err := os.ReadFile(c.partPath(key) + ".json")
	if err != nil {
		return p, err
	}
	err = json.Unmarshal(data, &p)
	return p, err
}

// has reports whether the part is there and undamaged.
func (c cache) has(key string) bool {
	want, err := c.part(key)
	if err != nil {
		return false
	}
	sum, size, err := payload.Checksum(c.partPath(key))
	return err == nil && want == part{sum, size}
}

// put moves the file at path into the cache.
func (c cache) put(key, path string) error {
	sum, size, err := payload.Checksum(path)
	if err != nil {
		return err
	}
	record, err := json.Marshal(part{sum, size})
	if err != nil {
		return err
	}
	if err := flush(path); err != nil {
		return err
	}
	if err := os.Rename(path, c.partPath(key)); err != nil {
		return err
	}
	return os.WriteFile(c.partPath(key)+".json", record, 0o644)
}

// export hard-links the part at dst, or copies it where links do not work.
func (c cache) export(key, dst string, mode os.FileMode) error {
	if err := os.MkdirAll(filepath.Dir(dst), 0o755); err != nil {
		return err
	}
	if os.Link(c.partPath(key), dst) != nil {
		if err := copyFile(c.partPath(key), dst); err != nil {
			return err
		}
	}
	return os.Chmod(dst, mode)
}

// payloadDir is where the payload of r on h belongs.
func (c cache) payloadDir(r recipe, h host) string {
	return c.path(r.key(host{}) + "-" + r.key(h))
}

// newest returns the folder of the latest payload that was built from r, with any version of the host's tools.
func (c cache) newest(r recipe) (dir string, found bool) {
	entries, err := os.ReadDir(string(c))
	if err != nil {
		return "", false
	}
	prefix := r.key(host{}) + "-"
	var latest time.Time
	for _, entry := range entries {
		info, err := os.Stat(c.path(entry.Name(), payload.ManifestName))
		if err == nil && strings.HasPrefix(entry.Name(), prefix) && info.ModTime().After(latest) {
			dir, latest = c.path(entry.Name()), info.ModTime()
		}
	}
	return dir, dir != ""
}

// openUntouched opens the payload in dir if it lists the recipe's files and none
// was resized or written after the manifest. It reads only the manifest.
func openUntouched(dir string, r recipe) (*payload.Payload, bool) {
	p, ok := openComplete(dir, r)
	if !ok || !isUntouched(p) {
		return nil, false
	}
	return p, true
}

func isUntouched(p *payload.Payload) bool {
	manifest, err := os.Stat(p.Path(payload.ManifestName))
	if err != nil {
		return false
	}
	for _, f := range p.Files {
		if info, err := os.Stat(p.Path(f.Path)); err != nil || info.ModTime().After(manifest.ModTime()) {
			return false
		}
	}
	return true
}

// openVerified opens the payload in dir if every file has its checksum.
func openVerified(dir string, r recipe) (*payload.Payload, bool) {
	p, ok := openComplete(dir, r)
	if !ok {
		return nil, false
	}
	var group errgroup.Group
	group.SetLimit(runtime.GOMAXPROCS(0))
	for _, f := range p.Files {
		group.Go(func() error { return p.Verify(f) })
	}
	if group.Wait() != nil {
		return nil, false
	}
	// Touching the manifest lets openUntouched accept a copied cache, whose files have new times. In a read-only cache
	// this fails, and the next build verifies again.
	_ = os.Chtimes(p.Path(payload.ManifestName), time.Time{}, time.Now())
	return p, true
}

func openComplete(dir string, r recipe) (*payload.Payload, bool) {
	p, err := payload.Open(dir)
	if err != nil || len(p.Files) != len(r.outputs) || !isComplete(p) {
		return nil, false
	}
	return p, true
}

func isComplete(p *payload.Payload) bool {
	for _, f := range p.Files {
		info, err := os.Stat(p.Path(f.Path))
		if err != nil || info.Size() != f.Size || f.Executable && info.Mode()&0o100 == 0 {
			return false
		}
	}
	return true
}

func flush(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(file.Sync(), file.Close())
}

func copyFile(src, dst string) error {
	in, err := os.Open(src)
	if err != nil {
		return err
	}
	defer in.Close()
	return atomicfile.Copy(dst, in)
}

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
