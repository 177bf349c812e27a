package local

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"

	"golang.org/x/sys/unix"

	"coven/cli/transfer"
	"coven/shared/atomicfile"
	"coven/shared/catalog"
	files "coven/shared/host"
	"coven/shared/payload"
)

var layerPattern = regexp.MustCompile(`^[a-z0-9][a-z0-9-]*$`)

// Layer is files that a machine has from the start. The model holds them once,
// under all the machines that name the layer; a machine that changes or removes
// one does so for itself alone.
type Layer struct {
	// Name is the same only for the same content.
	Name  string      `json:"name"`
	Files []LayerFile `json:"files"`
}

// LayerFile is a file of the host, and its place on a machine.
type LayerFile struct {
	From string `json:"from"`
	To   string `json:"to"`
	// Link says that nothing writes to the file, so that a hard link can stand for a copy.
	Link bool `json:"link,omitzero"`
}

func (h host) ensureLayer(ctx context.Context, l Layer) error {
	if !layerPattern.MatchString(l.Name) {
		return fmt.Errorf("%q is not a layer's name", l.Name)
	}
	if err := os.MkdirAll(h.store.layers(), 0o700); err != nil {
		return err
	}
	unlock, err := lock(ctx, h.store.layers(), unix.LOCK_EX)
	if err != nil {
		return err
	}
	defer unlock()
	return buildFolder(filepath.Join(h.store.layers(), l.Name), l.fill)
}

func (l Layer) fill(root string) error {
	for _, f := range l.Files {
		target := filepath.Join(root, filepath.Clean("/"+f.To))
		if target == root {
			return fmt.Errorf("%s has no place on the machine", f.From)
		}
		// The top layer that has a folder gives it its mode, whatever the umask was.
		for dir := filepath.Dir(target); dir != root; dir = filepath.Dir(dir) {
			if err := makeDir(dir); err != nil {
				return err
			}
		}
		if err := f.put(target); err != nil {
			return err
		}
	}
	return nil
}

func (f LayerFile) put(target string) error {
	// A link fails across file systems, and would leave another owner able to change what root runs.
	var source unix.Stat_t
	if f.Link && unix.Lstat(f.From, &source) == nil && source.Mode&unix.S_IFMT == unix.S_IFREG && source.Uid == 0 && os.Link(f.From, target) == nil {
		return nil
	}
	file, err := os.Open(f.From)
	if err != nil {
		return err
	}
	defer closeQuietly(file)
	info, err := file.Stat()
	if err != nil {
		return err
	}
	mode := os.FileMode(0o644)
	if info.Mode()&0o100 != 0 {
		mode = 0o755
	}
	return atomicfile.Write(target, mode, atomicfile.From(file))
}

// mountRoot mounts a machine's root, from its disk's folder. Relative paths keep
// that folder's commas and colons out of the options.
func mountRoot(name, rootfs string, mc machine) error {
	const rest = "../base,upperdir=root,workdir=work,index=off"
	if mc.Layer == "" {
		return mount(name, rootfs, "overlay", 0, "lowerdir="+rest)
	}
	if !layerPattern.MatchString(mc.Layer) {
		return fmt.Errorf("the machine's record is damaged: %q is not a layer's name", mc.Layer)
	}
	options := "lowerdir=../layers/" + mc.Layer + ":" + rest
	// Without metacopy, a hard link to a layer's file copies all its data.
	err := mount(name, rootfs, "overlay", 0, options+",metacopy=on")
	if errors.Is(err, unix.EINVAL) || errors.Is(err, unix.EPERM) {
		err = mount(name, rootfs, "overlay", 0, options)
	}
	return err
}

// NewPreload returns what a new machine of a role starts with, in place of copies:
// those of Coven's programs that are named, and a node's part of the payload.
func NewPreload(cache string, p *payload.Payload, role catalog.Role, programs ...string) (Preload, error) {
	var layer []LayerFile
	for _, program := range programs {
		source, err := filepath.Abs(program)
		if err != nil {
			return Preload{}, err
		}
		layer = append(layer, LayerFile{From: source, To: files.Bin(filepath.Base(source))})
	}
	if role.IsNode() {
		for _, f := range transfer.PayloadFiles(p, p.ForRole(role), files.PayloadDir(p.ID)) {
			layer = append(layer, LayerFile{From: f.From, To: f.To, Link: inCache(cache, p)})
		}
	}
	// A payload keeps its ID when a damaged file of it is mended.
	var content []byte
	for _, f := range layer {
		info, err := os.Stat(f.From)
		if err != nil {
			return Preload{}, err
		}
		content = fmt.Appendln(content, f.From, f.To, info.Size(), info.ModTime().UnixNano())
	}
	// Masters get more processor time, since every other machine waits for them.
	return Preload{
		Layer:    Layer{Name: fmt.Sprintf("%s-%.16s", role, files.Digest(content)), Files: layer},
		Favoured: role == catalog.Master,
	}, nil
}

// inCache reports whether the payload is in the cache, whose files are only ever
// replaced. An operator may write over those of any other folder.
func inCache(cache string, p *payload.Payload) bool {
	cache, err := filepath.Abs(cache)
	if err != nil {
		return false
	}
	inside, err := filepath.Rel(cache, p.Dir)
	return err == nil && filepath.IsLocal(inside)
}
