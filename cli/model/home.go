// Package model keeps a model's folder, with the operator's keys, and the connection to the
// model's agents. The operations on a model are in packages of their own.
package model

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"

	"golang.org/x/sys/unix"

	"coven/cli/artifacts"
	"coven/cli/balancer"
	"coven/cli/provider/fleet"
	"coven/shared/host"
	"coven/shared/payload/build"
	"coven/shared/suggest"
)

var modelName = regexp.MustCompile(`^[a-z0-9][a-z0-9-]{0,62}$`)

// Home is where an operator's models are kept, with the artifacts that they are made from.
type Home struct {
	// Dir is COVEN_HOME.
	Dir       string
	Artifacts artifacts.Store
	// Offline gives new models' machines no way out of the host.
	Offline bool
}

// DefaultHome reads the environment.
func DefaultHome() (h Home, err error) {
	if h.Artifacts.Cache, err = build.DefaultCache(); err != nil {
		return h, err
	}
	if h.Dir = os.Getenv("COVEN_HOME"); h.Dir == "" {
		data := os.Getenv("XDG_DATA_HOME")
		if data == "" {
			user, err := os.UserHomeDir()
			if err != nil {
				return h, fmt.Errorf("cannot find a folder for models: %w; set COVEN_HOME", err)
			}
			data = filepath.Join(user, ".local", "share")
		}
		h.Dir = filepath.Join(data, "coven")
	}
	if h.Dir, err = filepath.Abs(h.Dir); err != nil {
		return h, err
	}
	self, err := os.Executable()
	if err != nil {
		return h, fmt.Errorf("cannot find the coven program: %w", err)
	}
	h.Artifacts.Programs = filepath.Dir(self)
	switch value := os.Getenv("COVEN_OFFLINE"); value {
	case "1", "true":
		h.Offline = true
	case "", "0", "false":
	default:
		return h, fmt.Errorf("COVEN_OFFLINE is %q; set it to 1 or 0", value)
	}
	return h, nil
}

// Names lists the models, half-made ones included.
func (h Home) Names() ([]string, error) {
	entries, err := os.ReadDir(filepath.Join(h.Dir, "models"))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("cannot list the models: %w", err)
	}
	var names []string
	for _, e := range entries {
		if e.IsDir() && modelName.MatchString(e.Name()) {
			names = append(names, e.Name())
		}
	}
	return names, nil
}

// CheckName refuses what cannot name a model.
func CheckName(name string) error {
	if !modelName.MatchString(name) {
		return fmt.Errorf("%q is not a model name; use up to 63 lower-case letters, digits and '-'", name)
	}
	return nil
}

// At returns the model of that name, which need not exist.
func (h Home) At(name string) (*Model, error) {
	if err := CheckName(name); err != nil {
		return nil, err
	}
	m := &Model{Name: name, Artifacts: h.Artifacts, Dir: filepath.Join(h.Dir, "models", name)}
	// Files that root wrote there would lock the owner out.
	var folder unix.Stat_t
	if unix.Stat(m.Dir, &folder) == nil && int(folder.Uid) != os.Geteuid() {
		return nil, fmt.Errorf("%s belongs to user %d; run coven as that user, without sudo", m.Dir, folder.Uid)
	}
	if err := m.checkVersion(); err != nil {
		return nil, err
	}
	// A damaged file must not keep the model from being destroyed.
	s, _ := host.Load[State](m.Path(StateFile))
	m.Machines = fleet.Open(fleet.Config{Model: name, Dir: m.Dir, Provider: s.Provider, Home: h.Dir, Artifacts: h.Artifacts, Offline: h.Offline})
	m.Balancer = balancer.Balancer{Model: name, Dir: m.Dir, Gateway: m.Machines.Gateway}
	return m, nil
}

// Find returns a model that has a folder, whatever state that is in.
func (h Home) Find(name string) (*Model, error) {
	m, err := h.At(name)
	if err != nil {
		return nil, err
	}
	if _, err := os.Stat(m.Dir); !errors.Is(err, fs.ErrNotExist) {
		return m, err
	}
	names, err := h.Names()
	if err != nil {
		return nil, err
	}
	if len(names) == 0 {
		return nil, fmt.Errorf("there is no model %s in %s; make one with \"coven deploy BUNDLE\"", name, h.Dir)
	}
	if current, err := h.Current(); err == nil && current.Name == name && current.By != "" {
		return nil, fmt.Errorf("there is no model %s, which %s names; %s", name, current.By, suggest.Hint(name, names))
	}
	return nil, fmt.Errorf("there is no model %s; %s", name, suggest.Hint(name, names))
}

// Open returns a model that was deployed.
func (h Home) Open(name string) (*Model, error) {
	m, err := h.Find(name)
	if err != nil {
		return nil, err
	}
	if err = m.Load(); errors.Is(err, ErrNoCluster) && host.Exists(m.Path(JournalFile)) {
		err = fmt.Errorf("model %s is being restored; if that was cut short, run the same \"coven restore\" again", name)
	} else if errors.Is(err, ErrNoCluster) {
		err = fmt.Errorf("model %s has no cluster yet, since its deploy is under way or was cut short; wait, deploy again, or run \"coven destroy-model %[1]s\"", name)
	}
	return m, err
}

// What can choose the current model, in the words of messages.
const (
	ByVariable = "COVEN_MODEL"
	BySwitch   = `"coven switch"`
)

// Choice is the model that commands work on when they name none.
type Choice struct {
	Name string
	// By is what chose it, and empty for the default.
	By string
}

// switched is the stored choice. It outlives its model: if commands fell back to
// the default, one that was meant for a destroyed model would hit another.
type switched struct {
	Model string `json:"model"`
}

func (h Home) switchFile() string { return filepath.Join(h.Dir, "current-model.json") }

// Current reads the choice. One that is damaged is an error, and never the default.
func (h Home) Current() (Choice, error) {
	if name := os.Getenv(ByVariable); name != "" {
		if err := CheckName(name); err != nil {
			return Choice{}, fmt.Errorf("cannot use %s: %w", ByVariable, err)
		}
		return Choice{name, ByVariable}, nil
	}
	if !host.Exists(h.switchFile()) {
		return Choice{Name: suggest.DefaultModel}, nil
	}
	s, err := host.Load[switched](h.switchFile())
	if err = cmp.Or(err, CheckName(s.Model)); err != nil {
		return Choice{}, fmt.Errorf("cannot tell which model is current: %w; run \"coven switch MODEL\", or pass -m", err)
	}
	return Choice{s.Model, BySwitch}, nil
}

// Switch makes a model the current one. The default need not exist, so that there is always a way back.
func (h Home) Switch(name string) error {
	if chosen := os.Getenv(ByVariable); chosen != "" {
		return fmt.Errorf("cannot switch while %s is set, to %q; unset it, or change it", ByVariable, chosen)
	}
	if name == suggest.DefaultModel {
		return os.RemoveAll(h.switchFile())
	}
	if _, err := h.Find(name); err != nil {
		return err
	}
	return host.Save(h.switchFile(), switched{name})
}
