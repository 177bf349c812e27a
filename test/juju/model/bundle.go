package model

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"

	"github.com/juju/charm/v12"
)

var errSeries = errors.New("series were removed in Juju 4.0")

// Deploy adds a bundle of local charms, which it unpacks under scratch.
func (s *State) Deploy(path, scratch string) error {
	defer s.settle()
	if err := s.records.deploy(path, scratch); err != nil {
		return fmt.Errorf("cannot deploy %s: %w", path, err)
	}
	return nil
}

func (db *records) deploy(path, scratch string) error {
	data, charms, err := readBundle(path, scratch)
	if err != nil {
		return err
	}
	for _, name := range sortedKeys(data.Applications) {
		spec := data.Applications[name]
		if err := db.addApplication(name, charms[spec.Charm], spec, filepath.Dir(path)); err != nil {
			return fmt.Errorf("application %s: %w", name, err)
		}
	}
	for _, pair := range data.Relations {
		if err := db.integrate(pair[0], pair[1]); err != nil && !errors.Is(err, errRelated) {
			return err
		}
	}
	p := placer{records: db, data: data, machines: map[string]*machine{}, units: map[string][]*unit{}}
	for _, id := range slices.SortedFunc(maps.Keys(data.Machines), byNumber) {
		p.machines[id] = db.addMachine()
	}
	for _, name := range sortedKeys(data.Applications) {
		if err := p.place(name); err != nil {
			return err
		}
	}
	return nil
}

func readBundle(path, scratch string) (*charm.BundleData, map[string]*Charm, error) {
	source, err := charm.LocalBundleDataSource(path)
	if err != nil {
		return nil, nil, err
	}
	for _, part := range source.Parts() {
		if part.UnmarshallError != nil {
			return nil, nil, part.UnmarshallError
		}
	}
	data, err := charm.ReadAndMergeBundleData(source)
	if err != nil {
		return nil, nil, err
	}
	for _, m := range data.Machines {
		if m != nil && m.Series != "" {
			return nil, nil, errSeries
		}
	}
	charms, plain := map[string]*Charm{}, map[string]charm.Charm{}
	for _, spec := range data.Applications {
		if data.Series != "" || spec.Series != "" {
			return nil, nil, errSeries
		}
		// Merging has made the local paths absolute.
		if !filepath.IsAbs(spec.Charm) {
			return nil, nil, fmt.Errorf("%q is a name on Charmhub; a path starts with . or /", spec.Charm)
		}
		if charms[spec.Charm] == nil {
			if charms[spec.Charm], err = ReadCharm(spec.Charm, scratch); err != nil {
				return nil, nil, err
			}
			plain[spec.Charm] = charms[spec.Charm]
		}
		if err := charms[spec.Charm].checkBase(cmp.Or(spec.Base, data.DefaultBase)); err != nil {
			return nil, nil, err
		}
	}
	err = data.VerifyWithCharms(nil, nil, nil, plain)
	if all, ok := errors.AsType[*charm.VerificationError](err); ok {
		err = errors.Join(all.Errors...)
	}
	return data, charms, err
}

func (db *records) addApplication(name string, c *Charm, spec *charm.ApplicationSpec, bundleDir string) error {
	if db.apps[name] != nil {
		return errors.New("it already exists")
	}
	options, err := c.Config().ValidateSettings(spec.Options)
	if err != nil {
		return err
	}
	app := &application{name: name, charm: c, options: options, resources: map[string]Resource{}}
	for resource, value := range spec.Resources {
		path, ok := value.(string)
		if !ok {
			return fmt.Errorf("resource %s is a revision in the store, which a local charm has not", resource)
		}
		if !filepath.IsAbs(path) {
			path = filepath.Join(bundleDir, path)
		}
		if err := db.attach(app, resource, path); err != nil {
			return err
		}
	}
	db.apps[name] = app
	db.addPeerRelations(app)
	return nil
}

// placer adds a bundle's units.
type placer struct {
	records  *records
	data     *charm.BundleData
	machines map[string]*machine
	units    map[string][]*unit
}

// place adds an application's units, after those that they are placed with.
func (p placer) place(app string) error {
	if _, begun := p.units[app]; begun {
		return nil
	}
	p.units[app] = nil
	spec := p.data.Applications[app]
	next := map[string]int{}
	for i := range spec.NumUnits {
		to := "new"
		if len(spec.To) > 0 {
			to = spec.To[min(i, len(spec.To)-1)]
		}
		m, err := p.machine(to, next)
		if err != nil {
			return fmt.Errorf("cannot place a unit of %s on %s: %w", app, to, err)
		}
		p.units[app] = append(p.units[app], p.records.addUnit(p.records.apps[app], m))
	}
	return nil
}

// machine follows a placement. next holds the unit that a bare application means.
func (p placer) machine(to string, next map[string]int) (*machine, error) {
	target, err := charm.ParsePlacement(to)
	switch {
	case err != nil:
		return nil, err
	case target.ContainerType != "":
		return nil, errors.New("the harness has no containers")
	case target.Machine == "new":
		return p.records.addMachine(), nil
	case target.Machine != "":
		return p.machines[target.Machine], nil
	}
	if err := p.place(target.Application); err != nil {
		return nil, err
	}
	n := target.Unit
	if n < 0 {
		n = next[target.Application]
	}
	next[target.Application] = n + 1
	switch hosts := p.units[target.Application]; {
	case n < len(hosts):
		return hosts[n].machine, nil
	case n < p.data.Applications[target.Application].NumUnits:
		return nil, errors.New("the placements form a cycle")
	}
	return p.records.addMachine(), nil
}
