package model

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/juju/charm/v12"
)

// Charm is a packed charm.
type Charm struct {
	*charm.CharmArchive
	// Dir holds its files, as they were when it was read.
	Dir string
}

// ReadCharm reads a .charm file, and unpacks it in a new folder under scratch.
func ReadCharm(path, scratch string) (*Charm, error) {
	c, err := readCharm(path, scratch)
	if err != nil {
		return nil, fmt.Errorf("cannot use charm %s: %w", path, err)
	}
	return c, nil
}

func readCharm(path, scratch string) (*Charm, error) {
	archive, err := charm.ReadCharmArchive(path)
	if err != nil {
		return nil, err
	}
	dir, err := os.MkdirTemp(scratch, "charm-")
	if err != nil {
		return nil, err
	}
	if err := archive.ExpandTo(dir); err != nil {
		return nil, err
	}
	dispatch, err := os.Stat(filepath.Join(dir, "dispatch"))
	switch {
	case err != nil || dispatch.Mode()&0o100 == 0:
		return nil, errors.New("it has no executable dispatch")
	case archive.Manifest() == nil || len(archive.Manifest().Bases) == 0:
		return nil, errors.New("its manifest.yaml names no base")
	case len(archive.Meta().Series) > 0:
		return nil, errSeries
	case archive.LXDProfile() != nil && !archive.LXDProfile().Empty():
		return nil, errors.New("LXD profiles were removed in Juju 4.0")
	case archive.Meta().Subordinate || len(archive.Meta().Storage) > 0:
		return nil, errors.New("the harness has no subordinates and no storage")
	}
	return &Charm{CharmArchive: archive, Dir: dir}, nil
}

func (c *Charm) checkBase(text string) error {
	if text == "" {
		return nil
	}
	want, err := charm.ParseBase(text)
	if err != nil {
		return err
	}
	if !slices.ContainsFunc(c.Manifest().Bases, func(b charm.Base) bool { return b.Name == want.Name && b.Channel.Track == want.Channel.Track }) {
		return fmt.Errorf("charm %s does not declare base %s", c.Meta().Name, text)
	}
	return nil
}

// settings returns every option of the charm: as given, its default, or nil.
func (c *Charm) settings(given charm.Settings) charm.Settings {
	all := c.Config().DefaultSettings()
	for name, value := range c.Config().FilterSettings(given) {
		if value != nil {
			all[name] = value
		}
	}
	return all
}

func (c *Charm) hasEndpoint(name string) bool {
	_, related := c.Meta().CombinedRelations()[name]
	_, extra := c.Meta().ExtraBindings[name]
	return related || extra
}

// Resource is a file that an application's units can fetch.
type Resource struct {
	// Source is the file on the host.
	Source string
	// Revision differs for each upload.
	Revision int
}

func (db *records) attach(app *application, name, path string) error {
	if _, ok := app.charm.Meta().Resources[name]; !ok {
		return fmt.Errorf("charm %s has no resource %q", app.charm.Meta().Name, name)
	}
	// Juju's upload compares the extensions, and nothing else of the names.
	if want := filepath.Ext(app.charm.Meta().Resources[name].Path); filepath.Ext(path) != want {
		return fmt.Errorf("incorrect extension on resource upload %q, expected %q", filepath.Ext(path), want)
	}
	if _, err := os.Stat(path); err != nil {
		return err
	}
	app.resources[name] = Resource{Source: path, Revision: db.count("resource") + 1}
	return nil
}
