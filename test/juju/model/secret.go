package model

import (
	"fmt"
	"maps"
	"regexp"
)

type secret struct {
	id string
	// owner is an application or a unit.
	owner                              string
	label, description, rotate, expire string
	revisions                          map[int]map[string]string
	latest                             int
	// reader is the application that an operator's secret, which has no owner, is granted to.
	reader string
	// grants keeps a revoked grant as false.
	grants map[grant]bool
}

type grant struct {
	relation *relation
	// subject is an application or a unit.
	subject string
}

// tracking is a unit's hold on a secret that it has read.
type tracking struct {
	label string
	// revision is the one that it reads, and told the latest that it has had a hook for.
	revision, told int
}

func (u *unit) is(name string) bool { return name == u.name || name == u.app.name }

func (db *records) uri(id string) string { return "secret://" + db.uuid + "/" + id }

var uriPattern = regexp.MustCompile(`^(?:secret:(?://[0-9a-f-]{36}/)?)?([0-9a-v]{20})$`)

func parseURI(text string) (id string, err error) {
	if m := uriPattern.FindStringSubmatch(text); m != nil {
		return m[1], nil
	}
	return "", usage("secret URI %q not valid", text)
}

// AddSecret makes a secret of the operator's, grants it to an application, and
// returns its URI.
func (s *State) AddSecret(app string, content map[string]string) (string, error) {
	if _, err := s.records.liveApp(app); err != nil {
		return "", err
	}
	sec := &secret{id: fmt.Sprintf("cs%018d", s.records.count("secret")), reader: app, revisions: map[int]map[string]string{1: content}, latest: 1}
	for key, value := range content {
		s.leaks.protect(key, value)
	}
	s.records.secrets[sec.id] = sec
	return "secret:" + sec.id, nil
}

func (db *records) dropSecrets(owner string) {
	maps.DeleteFunc(db.secrets, func(_ string, sec *secret) bool { return sec.owner == owner })
}

func (db *records) mayRead(u *unit, sec *secret) bool {
	for g, holds := range sec.grants {
		if holds && u.is(g.subject) && db.relations[g.relation.id] != nil {
			return true
		}
	}
	return u.is(sec.owner) || u.is(sec.reader)
}

// refusal tells a reader that lost its grant, which it cannot foresee, from one
// that never had any.
func refusal(u *unit, sec *secret) error {
	err := fmt.Errorf("cannot read secret %s: %w", sec.id, errPermission)
	for g := range sec.grants {
		if u.is(g.subject) {
			return err
		}
	}
	return denied(err)
}

// allSecrets returns the secrets as they are with the run's own changes.
func (c *Context) allSecrets() map[string]*secret {
	all := maps.Clone(c.s.records.secrets)
	maps.Copy(all, c.secrets)
	maps.DeleteFunc(all, func(_ string, sec *secret) bool { return sec == nil })
	return all
}

func (c *Context) secretAt(uri string) (*secret, error) {
	id, err := parseURI(uri)
	if err != nil {
		return nil, err
	}
	if sec := c.allSecrets()[id]; sec != nil {
		return sec, nil
	}
	return nil, fmt.Errorf("secret %q not found", id)
}

// label is the unit's name for a secret: the owner's, or its own as a consumer.
func (c *Context) label(id string) string {
	if sec := c.allSecrets()[id]; sec != nil && c.unit.is(sec.owner) && sec.label != "" {
		return sec.label
	}
	if t := c.unit.tracked[id]; t != nil {
		return t.label
	}
	return ""
}

func (c *Context) findSecret(uri, label string) (*secret, error) {
	if uri != "" {
		return c.secretAt(uri)
	}
	if label == "" {
		return nil, usage("require either a secret URI or label")
	}
	for id, sec := range c.allSecrets() {
		if c.label(id) == label {
			return sec, nil
		}
	}
	return nil, fmt.Errorf("secret with label %q not found", label)
}

func (c *Context) asOwner(owner string) error {
	switch owner {
	case c.Unit:
		return nil
	case c.unit.app.name:
		err := c.asLeader("manage the application's secrets")
		c.needsLeader = c.needsLeader || err == nil
		return err
	}
	return denied(fmt.Errorf("cannot manage a secret of %s: %w", owner, errPermission))
}

// edit returns the run's own copy of a secret that the unit may change.
func (c *Context) edit(uri string) (*secret, error) {
	sec, err := c.secretAt(uri)
	if err != nil {
		return nil, err
	}
	if err := c.asOwner(sec.owner); err != nil {
		return nil, err
	}
	own := *sec
	own.revisions, own.grants = maps.Clone(sec.revisions), maps.Clone(sec.grants)
	c.secrets[own.id] = &own
	return &own, nil
}

// checkSecrets finds what the controller refuses only at commit.
func (c *Context) checkSecrets() error {
	all := c.allSecrets()
	for id, sec := range c.secrets {
		if sec == nil {
			continue
		}
		for _, other := range all {
			if other != sec && sec.label != "" && other.label == sec.label && other.owner == sec.owner {
				return fmt.Errorf("secret with label %q already exists", sec.label)
			}
		}
		for g, holds := range sec.grants {
			if old := c.s.records.secrets[id]; holds && g.relation.dying && (old == nil || !old.grants[g]) {
				return fmt.Errorf("cannot grant access to secret in scope of relation %d which is not alive", g.relation.id)
			}
		}
	}
	return nil
}
