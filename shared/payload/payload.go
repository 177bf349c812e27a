// Package payload reads and verifies a payload: the checksummed programs,
// images and templates of one Kubernetes version and architecture.
//
// A payload is a folder that holds manifest.json, bin/NAME, cni/NAME,
// images/NAME.tar and templates/NAME.yaml. A machine's copy has the whole
// manifest but only the files of its uses.
package payload

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"coven/shared/host"
)

// ManifestName is the manifest's file name in a payload's folder.
const ManifestName = "manifest.json"

// Payload is an opened payload.
type Payload struct {
	// Dir is the absolute path of the folder.
	Dir string
	// Packed is set if Dir is a file that Pack wrote. Only the manifest can be read then.
	Packed bool
	// ID is the hex SHA-256 of manifest.json, so it covers every file.
	ID string
	Manifest
}

// Open reads the manifest of a folder, or of a packed payload. It reads no other file: see Verify.
func Open(path string) (*Payload, error) {
	p, err := open(path)
	if err != nil {
		return nil, fmt.Errorf("cannot open payload %s: %w", path, err)
	}
	return p, nil
}

func open(path string) (*Payload, error) {
	abs, err := filepath.Abs(path)
	if err != nil {
		return nil, err
	}
	if info, err := os.Stat(abs); err == nil && info.Mode().IsRegular() {
		return openPacked(abs)
	}
	data, err := os.ReadFile(filepath.Join(abs, ManifestName))
	if err != nil {
		return nil, err
	}
	p, err := parse(data)
	if err != nil {
		return nil, err
	}
	p.Dir = abs
	return p, nil
}

func parse(manifest []byte) (*Payload, error) {
	p := &Payload{ID: host.Digest(manifest)}
	if err := json.Unmarshal(manifest, &p.Manifest); err != nil {
		return nil, fmt.Errorf("%s is damaged: %w", ManifestName, err)
	}
	return p, p.validate()
}

// Path returns the absolute path of rel, such as "bin/kubelet".
func (p *Payload) Path(rel string) string {
	return filepath.Join(p.Dir, filepath.FromSlash(rel))
}

// Verify checks that f is on disk with the size and checksum in the manifest.
func (p *Payload) Verify(f File) error {
	if p.Packed {
		return fmt.Errorf("payload %s is packed; name the folder that \"coven payload unpack\" prints for it", p.Dir)
	}
	if err := verify(p.Path(f.Path), f); err != nil {
		return fmt.Errorf("cannot verify %s of payload %s: %w; copy or build the payload again", f.Path, p.Dir, err)
	}
	return nil
}

func verify(path string, want File) error {
	sum, size, err := Checksum(path)
	switch {
	case err != nil:
		return err
	case size != want.Size:
		return fmt.Errorf("it has %d bytes, not %d", size, want.Size)
	case sum != want.SHA256:
		return fmt.Errorf("its checksum is %s, not %s", sum, want.SHA256)
	}
	return nil
}

// Checksum returns the hex SHA-256 and the size of the file at path.
func Checksum(path string) (sum string, size int64, err error) {
	file, err := os.Open(path)
	if err != nil {
		return "", 0, err
	}
	defer func() { _ = file.Close() }()
	hash := sha256.New()
	if size, err = io.Copy(hash, file); err != nil {
		return "", 0, err
	}
	return hex.EncodeToString(hash.Sum(nil)), size, nil
}
