package remote

import (
	"cmp"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"coven/cli/provider"
	"coven/shared/host"
	"coven/shared/pki"
)

const (
	settingsFile = "remote.json"
	recordsDir   = "machines"
)

// Settings hold for all of a model's remote machines.
type Settings struct {
	// Provider is where the model's new machines come from.
	Provider string `json:"provider"`
	// Tag is in the claim on each of its machines.
	Tag string `json:"tag"`
	// SSHConfig, if set, is read in place of ~/.ssh/config.
	SSHConfig string `json:"sshConfig,omitempty"`
	// Project and Offline are for providers' programs.
	Project string `json:"project,omitempty"`
	Offline bool   `json:"offline,omitempty"`
	// Constraints are the bundle's, by application.
	Constraints map[string]provider.Constraints `json:"constraints,omitempty"`
}

// record is written before its machine is made or touched.
type record struct {
	ID string `json:"id"`
	// Cloud names the program that makes the machine, if one does.
	Cloud    string          `json:"cloud,omitempty"`
	Target   provider.Target `json:"target"`
	Hostname string          `json:"hostname"`
	Address  netip.Addr      `json:"address"`
	// Guest is set from Adopt until Confirm. The machine may belong to a live cluster that this
	// folder has no key to, so it is never cleaned.
	Guest bool `json:"guest,omitempty"`
}

// Store is the provider's folder: the settings, a record of each machine, and the SSH keys.
type Store struct {
	model, dir string
	// keyLock keeps two orders from making the model's SSH key at once.
	keyLock *sync.Mutex
}

// Settings returns what Configure stored, or nothing.
func (st Store) Settings() (Settings, error) {
	return host.LoadOptional[Settings](st.path(settingsFile))
}

// Configure stores the model's settings. A file of ssh's and constraints replace
// earlier ones; the rest stay as they first were while there are machines.
func (st Store) Configure(s Settings) error {
	old, err := st.Settings()
	if err != nil {
		return err
	}
	records, err := st.records()
	if err != nil {
		return err
	}
	if len(records) > 0 {
		s.Provider, s.Project, s.Offline = old.Provider, old.Project, old.Offline
	}
	if s.Tag = cmp.Or(s.Tag, old.Tag); s.Tag == "" {
		s.Tag = hex.EncodeToString(pki.RandomBytes(4))
	}
	s.SSHConfig = cmp.Or(s.SSHConfig, old.SSHConfig)
	if old.Constraints != nil {
		maps.Copy(old.Constraints, s.Constraints)
		s.Constraints = old.Constraints
	}
	if err := os.MkdirAll(st.path(recordsDir), 0o700); err != nil {
		return err
	}
	return host.Save(st.path(settingsFile), s)
}

func (st Store) path(names ...string) string {
	return filepath.Join(append([]string{st.dir}, names...)...)
}

func (st Store) recordPath(id string) string {
	return st.path(recordsDir, filepath.Base(id)+".json")
}

// Has reports whether a machine is one of this provider's.
func (st Store) Has(id string) bool { return host.Exists(st.recordPath(id)) }

func (st Store) record(id string) (record, error) {
	r, err := host.Load[record](st.recordPath(id))
	if errors.Is(err, fs.ErrNotExist) {
		err = fmt.Errorf("model %s has no machine %s", st.model, id)
	}
	return r, err
}

func (st Store) save(r record) error { return host.Save(st.recordPath(r.ID), r) }

// records lists the machines in the order of their numbers.
func (st Store) records() (records []record, err error) {
	entries, err := os.ReadDir(st.path(recordsDir))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	for _, e := range entries {
		if strings.HasPrefix(e.Name(), ".") || !strings.HasSuffix(e.Name(), ".json") {
			continue
		}
		// Another command may just have removed it.
		if r, err := host.Load[record](st.path(recordsDir, e.Name())); err == nil {
			records = append(records, r)
		} else if !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
	}
	slices.SortFunc(records, func(a, b record) int { return provider.CompareIDs(a.ID, b.ID) })
	return records, nil
}
