package local

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/netip"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/google/renameio/v2"
	"golang.org/x/sys/unix"

	"coven/cli/provider"
	files "coven/shared/host"
)

// StateFile is the name of the file that marks a folder as a local model's.
const StateFile = "local.json"

var (
	errNotPrepared = errors.New("the model has no local machines yet; deploy a bundle first")
	errNoMachine   = errors.New("the model has no such machine")

	idPattern  = regexp.MustCompile(`^[0-9]+$`)
	tagPattern = regexp.MustCompile(`^[0-9a-f]{8}$`)
)

func checkID(id string) error {
	if !idPattern.MatchString(id) {
		return fmt.Errorf("machine ID %q is not a number", id)
	}
	return nil
}

// model is the record of what a model's machines share.
type model struct {
	// Tag is random, because model names repeat across users and homes.
	Tag     string       `json:"tag"`
	Subnet  netip.Prefix `json:"subnet"`
	Offline bool         `json:"offline"`
	// Subnet6 is set once the model's cluster is dual stack.
	Subnet6 netip.Prefix `json:"subnet6,omitzero"`
	// Last is the address given out most recently.
	Last netip.Addr `json:"last"`
}

func (m model) gateway() netip.Addr { return m.Subnet.Addr().Next() }
func (m model) bridge() string      { return "cvn" + m.Tag }
func (m model) portPrefix() string  { return "cv" + m.Tag + "-" }
func (m model) table() string       { return "coven_" + m.Tag }
func (m model) runDir() string      { return "/run/coven-" + m.Tag }

// Host-wide names take the last byte of the address and not the ID, which may
// be too long for a link's name.
func (m model) port(mc machine) string { return fmt.Sprint(m.portPrefix(), mc.Address.As4()[3]) }

func (m model) container(mc machine) string {
	return fmt.Sprintf("coven-%s-%d", m.Tag, mc.Address.As4()[3])
}

func (m model) bundle(mc machine) string { return filepath.Join(m.runDir(), m.container(mc)) }

// machine is the record of one machine.
type machine struct {
	ID       string     `json:"id"`
	Hostname string     `json:"hostname"`
	Address  netip.Addr `json:"address"`
	Isolated bool       `json:"isolated"`
	// Layer names what lies between the machine's own files and the image, if anything.
	Layer    string `json:"layer,omitzero"`
	Favoured bool   `json:"favoured,omitzero"`
	// Created is false until Create has finished.
	Created bool `json:"created"`

	// The rest describes the latest boot.
	Cgroups    placement `json:"cgroups"`
	Init       process   `json:"init"`
	RootDevice uint64    `json:"root-device"`
}

func (mc machine) public() provider.Machine {
	return provider.Machine{ID: mc.ID, Hostname: mc.Hostname, Address: mc.Address, Running: mc.Init.alive()}
}

// store is a model's folder. All in it belongs to the user, except disks.
type store string

func (s store) path(elem ...string) string {
	return filepath.Join(append([]string{string(s)}, elem...)...)
}

func (s store) runc() string            { return s.path("runc") }
func (s store) records() string         { return s.path("machines") }
func (s store) record(id string) string { return s.path("machines", id+".json") }
func (s store) disks() string           { return s.path("disks") }
func (s store) base() string            { return s.path("disks", "base") }
func (s store) layers() string          { return s.path("disks", "layers") }
func (s store) packagesDir() string     { return s.path("disks", "packages") }
func (s store) disk(id string) string   { return s.path("disks", id) }

// create makes the user's part of the folder.
func (s store) create(runc string) error {
	if err := os.MkdirAll(s.records(), 0o700); err != nil {
		return err
	}
	src, err := os.Open(runc)
	if err != nil {
		return err
	}
	defer closeQuietly(src)
	return s.write(s.runc(), 0o700, src)
}

func (s store) model() (model, error) {
	m, err := files.Load[model](s.path(StateFile))
	if errors.Is(err, fs.ErrNotExist) {
		return m, errNotPrepared
	}
	if err == nil && (!tagPattern.MatchString(m.Tag) || !m.Subnet.Addr().Is4()) {
		err = fmt.Errorf("%s is damaged: it has no valid tag and subnet", s.path(StateFile))
	}
	if err == nil && m.Subnet6.IsValid() && !m.Subnet6.Addr().Is6() {
		err = fmt.Errorf("%s is damaged: its IPv6 subnet is not one", s.path(StateFile))
	}
	return m, err
}

func (s store) machine(id string) (machine, error) {
	if err := checkID(id); err != nil {
		return machine{}, err
	}
	mc, err := files.Load[machine](s.record(id))
	if errors.Is(err, fs.ErrNotExist) {
		return mc, errNoMachine
	}
	if err == nil && (mc.ID != id || !mc.Address.Is4()) {
		err = fmt.Errorf("%s is damaged: it has no valid ID and address", s.record(id))
	}
	return mc, err
}

func (s store) machines() ([]machine, error) {
	entries, err := os.ReadDir(s.records())
	if err != nil {
		return nil, ignoreMissing(err)
	}
	var list []machine
	for _, entry := range entries {
		id, ok := strings.CutSuffix(entry.Name(), ".json")
		if !ok || checkID(id) != nil {
			continue
		}
		if mc, err := s.machine(id); err == nil {
			list = append(list, mc)
		} else if !errors.Is(err, errNoMachine) {
			return nil, err
		}
	}
	slices.SortFunc(list, func(a, b machine) int { return provider.CompareIDs(a.ID, b.ID) })
	return list, nil
}

func (s store) saveModel(m model) error      { return s.put(files.Stored(s.path(StateFile), m)) }
func (s store) saveMachine(mc machine) error { return s.put(files.Stored(s.record(mc.ID), mc)) }

// write replaces a file atomically and gives it to the folder's owner. The
// pending file is among the records, where erase finds it after a crash.
func (s store) write(path string, mode fs.FileMode, content io.Reader) error {
	var owner unix.Stat_t
	if err := unix.Stat(string(s), &owner); err != nil {
		return &fs.PathError{Op: "stat", Path: string(s), Err: err}
	}
	f, err := renameio.NewPendingFile(path, renameio.WithTempDir(s.records()), renameio.WithStaticPermissions(mode))
	if err != nil {
		return err
	}
	defer func() { _ = f.Cleanup() }()
	if os.Geteuid() == 0 {
		if err := f.Chown(int(owner.Uid), int(owner.Gid)); err != nil {
			return err
		}
	}
	if _, err := io.Copy(f, content); err != nil {
		return err
	}
	return f.CloseAtomicallyReplace()
}

// untouchedByRoot reports that no privileged step has begun.
func (s store) untouchedByRoot() bool { return !exists(s.path(StateFile)) && !exists(s.disks()) }

// erase removes the provider's files, the state file last so that an
// interrupted Destroy can be repeated.
func (s store) erase() error {
	if s == "" {
		return errors.New("the model has no folder")
	}
	for _, path := range []string{s.disks(), s.records(), s.runc(), s.path(StateFile)} {
		if err := os.RemoveAll(path); err != nil {
			return err
		}
	}
	if err := os.Remove(string(s)); !errors.Is(err, unix.ENOTEMPTY) {
		return ignoreMissing(err)
	}
	return nil
}

// put writes a rendered record, as the folder's owner.
func (s store) put(f files.File, err error) error {
	if err != nil {
		return err
	}
	return s.write(f.Path, f.Mode, bytes.NewReader(f.Data))
}
