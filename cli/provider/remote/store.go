package remote

import (
	"cmp"
	"crypto/ed25519"
	"encoding/hex"
	"encoding/pem"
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

	sshkeys "golang.org/x/crypto/ssh"

	"coven/cli/provider"
	"coven/cli/provider/ssh"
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

// identityFile is the key that the machines of providers' programs let in.
const identityFile = "id_ed25519"

func (st Store) pinHostKeys(id string, keys []string) error {
	var lines []byte
	for _, text := range keys {
		key, _, _, _, err := sshkeys.ParseAuthorizedKey([]byte(text))
		if err != nil {
			return fmt.Errorf("%.40q is not a host key: %w", text, err)
		}
		lines = fmt.Appendf(lines, "%s %s", ssh.HostKeyAlias, sshkeys.MarshalAuthorizedKey(key))
	}
	if lines == nil {
		return nil
	}
	return host.Secret(st.path(knownHostsFile(id)), lines).Write()
}

// authorizedKey returns the public half of the model's key, which it makes if need be.
func (st Store) authorizedKey() (string, error) {
	st.keyLock.Lock()
	defer st.keyLock.Unlock()
	data, err := os.ReadFile(st.path(identityFile))
	if errors.Is(err, fs.ErrNotExist) {
		var block *pem.Block
		_, key, _ := ed25519.GenerateKey(nil) // The system's randomness never fails.
		if block, err = sshkeys.MarshalPrivateKey(key, ""); err == nil {
			data = pem.EncodeToMemory(block)
			err = host.Secret(st.path(identityFile), data).Write()
		}
	}
	if err != nil {
		return "", err
	}
	signer, err := sshkeys.ParsePrivateKey(data)
	if err != nil {
		return "", fmt.Errorf("cannot read %s: %w", st.path(identityFile), err)
	}
	return strings.TrimSpace(string(sshkeys.MarshalAuthorizedKey(signer.PublicKey()))), nil
}

func knownHostsFile(id string) string {
	return filepath.Join(recordsDir, filepath.Base(id)+".known_hosts")
}
