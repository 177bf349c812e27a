// Package artifacts finds or builds what the coven command copies to machines: payloads, agents and the storage driver.
package artifacts

import (
	"fmt"
	"path/filepath"

	"coven/shared/catalog"
	"coven/shared/host"
	"coven/shared/install"
	"coven/shared/payload"
	"coven/shared/payload/build"
	"coven/shared/spec"
	"coven/shared/storage"
	"coven/shared/version"
)

// Store is where the artifacts are on the operator's computer.
type Store struct {
	// Cache is COVEN_CACHE.
	Cache string
	// Programs is the folder that holds coven and the agents.
	Programs string
}

// Agent returns the agent of a role.
func (s Store) Agent(role catalog.Role) (install.Program, error) {
	p, err := install.Open(filepath.Join(s.Programs, role.Agent()))
	if err != nil {
		return p, s.missingProgram(role.Agent(), "build")
	}
	return p, nil
}

// NeedsCeph reports whether any agent will want Ceph's packages.
func NeedsCeph(cluster spec.Spec) bool {
	for _, app := range cluster.Applications {
		if app.Role == catalog.Ceph {
			return true
		}
	}
	return cluster.WantsCeph()
}

// Driver is the path of the storage driver, which need not exist.
func (s Store) Driver() string { return filepath.Join(s.Programs, storage.Program) }

// CheckDriver refuses a spec that needs the storage driver, if that is missing.
func (s Store) CheckDriver(cluster spec.Spec) error {
	if NeedsCeph(cluster) && !host.Exists(s.Driver()) {
		if version.IsRelease() {
			return fmt.Errorf("this release has no %s, in %s; build it with \"make ceph\" in Coven's source, and put it there", storage.Program, s.Programs)
		}
		return s.missingProgram(storage.Program, "ceph")
	}
	return nil
}

// missingProgram says how to get a program that belongs beside coven. In a
// clone, the Makefile's target builds it.
func (s Store) missingProgram(name, target string) error {
	fix := fmt.Sprintf("in Coven's source, run \"make %s\", and \"make install\" if this coven is installed", target)
	if version.IsRelease() {
		fix = "unpack the whole release again, and link to its bin/coven in place of copying it"
	}
	return fmt.Errorf("cannot find %s beside coven, in %s; %s", name, s.Programs, fix)
}

// FindPayload returns the payload with an ID: the one in dir, or else one in the cache.
func (s Store) FindPayload(dir, id string) (*payload.Payload, bool) {
	if p, err := payload.Open(dir); err == nil && p.ID == id {
		return p, true
	}
	return build.Find(s.Cache, id)
}
