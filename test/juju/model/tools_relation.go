package model

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
)

var errPermission = errors.New("permission denied")

// findRelation takes "endpoint:7" or "7". As in Juju, only the number counts.
func (db *records) findRelation(u *unit, text string) (*relation, error) {
	id, err := strconv.Atoi(text[strings.LastIndex(text, ":")+1:])
	if err != nil {
		return nil, usage("invalid relation id %q", text)
	}
	if u.views[id] == nil {
		return nil, fmt.Errorf("invalid value %q for option -r: relation not found", text)
	}
	return db.relations[id], nil
}

// relationFlag declares -r, and returns a function for after parsing.
func (c *call) relationFlag() func() (*relation, error) {
	var current string
	if r := c.hook.relation; r != nil {
		current = r.idFor(c.unit.app)
	}
	text := c.flags.StringP("relation", "r", current, "")
	return func() (*relation, error) {
		if *text == "" {
			return nil, usage("no relation id specified")
		}
		return c.s.records.findRelation(c.unit, *text)
	}
}

func (c *Context) breaking(r *relation) bool { return c.hook.kind == broken && c.hook.relation == r }

func relationIDs(c *call) error {
	if err := c.parseQuery(0, 1); err != nil {
		return err
	}
	endpoint := c.arg(0)
	if endpoint == "" && c.hook.relation != nil {
		endpoint = c.hook.relation.endpoint(c.unit.app)
	}
	if endpoint == "" {
		return usage("no endpoint name specified")
	}
	ids := []string{}
	for id := range c.unit.views {
		if r := c.s.records.relations[id]; r.endpoint(c.unit.app) == endpoint && !c.breaking(r) {
			ids = append(ids, r.idFor(c.unit.app))
		}
	}
	slices.Sort(ids)
	return c.print(ids)
}

// relationList gives the units that the charm has been told of, not all there are.
func relationList(c *call) error {
	chosen, app := c.relationFlag(), c.flags.Bool("app", false, "")
	if err := c.parseQuery(0, 0); err != nil {
		return err
	}
	r, err := chosen()
	if err != nil {
		return err
	}
	if *app {
		return c.print(r.remote(c.unit.app).name)
	}
	members := maps.Clone(c.unit.views[r.id].members)
	if c.hook.relation == r && c.hook.kind == joined {
		members[c.hook.remote] = 0
	} else if c.hook.relation == r && c.hook.kind == departed {
		delete(members, c.hook.remote)
	}
	return c.print(sortedKeys(members))
}

func relationGet(c *call) error {
	chosen, app := c.relationFlag(), c.flags.Bool("app", false, "")
	if err := c.parseQuery(0, 2); err != nil {
		return err
	}
	r, err := chosen()
	if err != nil {
		return err
	}
	key, owner := cmp.Or(c.arg(0), "-"), c.arg(1)
	if owner == "" && c.hook.relation != nil {
		owner = cmp.Or(c.hook.remote, c.hook.relation.remote(c.unit.app).name)
		*app = *app || c.hook.remote == ""
	}
	switch {
	case key == "private-address":
		return usage("private-address is not in Juju 4.0")
	case owner == "":
		return usage("no unit or application specified")
	case *app:
		owner = appOf(owner)
	case appOf(owner) == owner:
		return usage("expected unit name, got application name %q", owner)
	}
	data, err := c.readBag(r, owner)
	if err != nil {
		return err
	}
	if key == "-" {
		return c.print(data)
	}
	if value, ok := data[key]; ok {
		return c.print(value)
	}
	return c.print(nil)
}

func (c *Context) readBag(r *relation, owner string) (map[string]string, error) {
	u := c.unit
	switch {
	case owner == u.name:
		return merged(r.bags[owner].data, c.unitWrites[r]), nil
	case owner == u.app.name:
		if !r.peer() {
			if err := c.asLeader("read its application's settings: permission denied"); err != nil {
				return nil, err
			}
		}
		return merged(r.bags[owner].data, c.appWrites[r]), nil
	case appOf(owner) != r.remote(u.app).name:
		return nil, denied(fmt.Errorf("cannot read the settings of %s: %w", owner, errPermission))
	case r.bags[owner] == nil || c.breaking(r):
		// Juju promises no data in relation-broken, so none is given.
		return nil, fmt.Errorf("cannot read the settings of %s: settings not found", owner)
	}
	v := u.views[r.id]
	if _, member := v.members[owner]; !member {
		return r.bags[owner].data, nil
	}
	if v.cache[owner] == nil {
		v.cache[owner] = r.bags[owner].data
	}
	return v.cache[owner], nil
}

func relationSet(c *call) error {
	chosen, app, file := c.relationFlag(), c.flags.Bool("app", false, ""), c.flags.String("file", "", "")
	if err := c.parse(0, many); err != nil {
		return err
	}
	r, err := chosen()
	if err != nil {
		return err
	}
	values, err := c.settings(*file)
	if err != nil {
		return err
	}
	for key, value := range values {
		c.s.leaks.check(fmt.Sprintf("a bag of relation %s, from %s", r.idFor(c.unit.app), c.Context), key+"\n"+value)
	}
	writes := c.unitWrites
	if *app {
		if err := c.asLeader("write relation settings"); err != nil {
			return err
		}
		writes, c.needsLeader = c.appWrites, true
	}
	if writes[r] == nil {
		writes[r] = map[string]string{}
	}
	maps.Copy(writes[r], values)
	c.s.journal.logf("%s sets %v on %s (application: %t)", c.Context, sortedKeys(values), r.idFor(c.unit.app), *app)
	return nil
}
