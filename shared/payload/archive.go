package payload

import (
	"archive/tar"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"

	"github.com/klauspost/compress/zstd"

	"coven/shared/atomicfile"
	"coven/shared/catalog"
	"coven/shared/host"
)

// ArchiveName is the customary name of a payload as one file: a tar archive
// compressed with zstd, whose first entry is the manifest.
const ArchiveName = "payload.tar.zst"

const maxManifestBytes = 1 << 20

// Pack writes the payload as one file. The same payload gives the same bytes.
func (p *Payload) Pack(w io.Writer) error {
	compressed, err := zstd.NewWriter(w)
	if err != nil {
		return err
	}
	archive := tar.NewWriter(compressed)
	err = p.packEntry(archive, File{Path: ManifestName})
	// The files of every node come first, so that a worker can stop reading early.
	for _, f := range slices.Concat(p.Select(UseNode), p.Select(UseMaster, UseClient), p.Select(UseE2E)) {
		if err == nil {
			err = p.Verify(f)
		}
		if err == nil {
			err = p.packEntry(archive, f)
		}
	}
	if err == nil {
		err = archive.Close()
	}
	return errors.Join(err, compressed.Close())
}

// PackFile is Pack into a file, which appears only when whole.
func (p *Payload) PackFile(path string) error {
	if err := atomicfile.Write(path, 0o644, p.Pack); err != nil {
		return fmt.Errorf("cannot write %s: %w", path, err)
	}
	return nil
}

// Mode is the file's permissions.
func (f File) Mode() os.FileMode {
	if f.Executable {
		return 0o755
	}
	return 0o644
}

func (p *Payload) packEntry(archive *tar.Writer, f File) error {
	source, err := os.Open(p.Path(f.Path))
	if err != nil {
		return err
	}
	defer source.Close()
	info, err := source.Stat()
	if err != nil {
		return err
	}
	if err := archive.WriteHeader(&tar.Header{Name: f.Path, Size: info.Size(), Mode: int64(f.Mode())}); err != nil {
		return err
	}
	_, err = io.Copy(archive, source)
	return err
}

// Archive is a packed payload whose manifest has been read. It has no Dir.
type Archive struct {
	*Payload
	manifest []byte
	stream   *zstd.Decoder
	entries  *tar.Reader
}

// ReadArchive reads the manifest of what Pack wrote. The caller closes the result.
func ReadArchive(r io.Reader) (*Archive, error) {
	stream, err := zstd.NewReader(r)
	if err != nil {
		return nil, err
	}
	a := &Archive{stream: stream, entries: tar.NewReader(stream)}
	if header, bad := a.entries.Next(); bad != nil || header.Name != ManifestName || header.Size > maxManifestBytes {
		err = errors.New("it is not a packed payload")
	} else if a.manifest, err = io.ReadAll(a.entries); err == nil {
		a.Payload, err = parse(a.manifest)
	}
	if err != nil {
		stream.Close()
		return nil, err
	}
	return a, nil
}

func openPacked(path string) (*Payload, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	a, err := ReadArchive(file)
	if err != nil {
		return nil, err
	}
	a.Close()
	a.Dir, a.Packed = path, true
	return a.Payload, nil
}

// Close frees the decoder.
func (a *Archive) Close() { a.stream.Close() }

// Unpack writes to dir each of a role's files that is missing or damaged there, after verifying its checksum. The
// manifest is written last, so a folder that has one is complete.
func (a *Archive) Unpack(dir string, role catalog.Role) error { return a.unpack(dir, a.ForRole(role)) }

// UnpackAll is Unpack for every file.
func (a *Archive) UnpackAll(dir string) error { return a.unpack(dir, a.Files) }

func (a *Archive) unpack(dir string, files []File) error {
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	lacking := map[string]File{}
	for _, f := range files {
		path := filepath.Join(dir, f.Path)
		if info, err := os.Stat(path); err != nil || f.Executable && info.Mode()&0o100 == 0 || verify(path, f) != nil {
			lacking[f.Path] = f
		}
	}
	for len(lacking) > 0 {
		header, err := a.entries.Next()
		if err != nil {
			return fmt.Errorf("it is cut short or damaged, and lacks %d files: %w", len(lacking), err)
		}
		if f, wanted := lacking[header.Name]; wanted {
			if err := unpackFile(a.entries, filepath.Join(dir, f.Path), f); err != nil {
				return fmt.Errorf("cannot unpack %s: %w", f.Path, err)
			}
			delete(lacking, f.Path)
		}
	}
	if err := syncFolders(dir, files); err != nil {
		return err
	}
	if err := host.Public(filepath.Join(dir, ManifestName), a.manifest).Write(); err != nil {
		return err
	}
	return host.SyncDir(filepath.Dir(dir))
}

// syncFolders syncs every folder that holds one of the files, so that their names survive a power cut.
func syncFolders(dir string, files []File) (err error) {
	synced := map[string]bool{}
	for _, f := range files {
		for folder := filepath.Dir(f.Path); !synced[folder]; folder = filepath.Dir(folder) {
			synced[folder], err = true, errors.Join(err, host.SyncDir(filepath.Join(dir, folder)))
		}
	}
	return err
}

func unpackFile(r io.Reader, path string, f File) error {
	return atomicfile.Write(path, f.Mode(), func(w io.Writer) error {
		hash := sha256.New()
		if _, err := io.CopyN(io.MultiWriter(w, hash), r, f.Size); err != nil {
			return err
		}
		if sum := hex.EncodeToString(hash.Sum(nil)); sum != f.SHA256 {
			return fmt.Errorf("its checksum is %s, not %s", sum, f.SHA256)
		}
		return nil
	})
}
