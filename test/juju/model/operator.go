package model

import (
	"fmt"
	"maps"
)

// AddUnit adds n units: first on the machines in to, and then on new ones.
func (s *State) AddUnit(name string, n int, to ...string) ([]string, error) {
	defer s.settle()
	app, err := s.records.liveApp(name)
	if err != nil {
		return nil, err
	}
	if n < 1 || len(to) > n {
		return nil, fmt.Errorf("cannot add %d units on %d machines", n, len(to))
	}
	for _, id := range to {
		if s.records.machines[id] == nil {
			return nil, fmt.Errorf("machine %q not found", id)
		}
	}
	names := make([]string, n)
	for i := range names {
		if i < len(to) {
			names[i] = s.records.addUnit(app, s.records.machines[to[i]]).name
		} else {
			names[i] = s.records.addUnit(app, s.records.addMachine()).name
		}
	}
	return names, nil
}

// RemoveUnit makes a unit dying or, with force, drops it without its hooks.
func (s *State) RemoveUnit(name string, force bool) error {
	defer s.settle()
	u, err := s.records.unit(name)
	if err != nil {
		return err
	}
	u.dying = true
	if force {
		s.drop(u)
	}
	return nil
}

// RemoveApplication makes an application, its units and its relations dying.
func (s *State) RemoveApplication(name string) error {
	defer s.settle()
	app, err := s.records.liveApp(name)
	if err == nil {
		s.records.condemn(app)
	}
	return err
}

// Destroy removes all applications at once.
func (s *State) Destroy() {
	defer s.settle()
	for _, app := range s.records.apps {
		s.records.condemn(app)
	}
}

// Configure sets options from their text.
func (s *State) Configure(name string, options map[string]string) error {
	app, err := s.records.liveApp(name)
	if err != nil {
		return err
	}
	parsed, err := app.charm.Config().ParseSettingsStrings(options)
	maps.Copy(app.options, parsed)
	return err
}

// Refresh gives an application another charm.
func (s *State) Refresh(name string, c *Charm) error {
	defer s.settle()
	app, err := s.records.liveApp(name)
	if err != nil {
		return err
	}
	for _, r := range s.records.relationsOf(app) {
		if endpoint := r.endpoint(app); !c.hasEndpoint(endpoint) {
			return fmt.Errorf("the new charm of %s would break its relation on %s", name, endpoint)
		}
	}
	app.charm, app.options = c, c.Config().FilterSettings(app.options)
	app.revision++
	s.records.addPeerRelations(app)
	return nil
}

// AttachResource replaces a resource.
func (s *State) AttachResource(name, resource, path string) error {
	app, err := s.records.liveApp(name)
	if err != nil {
		return err
	}
	if err := s.records.attach(app, resource, path); err != nil {
		return err
	}
	app.revision++
	return nil
}

// Leader names an application's leader, or is empty.
func (s *State) Leader(name string) string {
	if app := s.records.apps[name]; app != nil && app.leader != nil {
		return app.leader.name
	}
	return ""
}

// Elect moves leadership at once.
func (s *State) Elect(name string) error {
	u, err := s.records.unit(name)
	if err != nil {
		return err
	}
	if u.fitness() < fitLater {
		return fmt.Errorf("cannot elect %s: it is dying or lost", name)
	}
	s.crown(u)
	return nil
}

// AllowFailure lets a hook fail without that being a violation.
func (s *State) AllowFailure(unit, hook string) { s.allowed[[2]string{unit, hook}] = true }

// Resolve takes a unit out of error, and retries or skips the hook that failed.
func (s *State) Resolve(name string, retry bool) error {
	defer s.settle()
	u, err := s.records.unit(name)
	if err != nil {
		return err
	}
	h := u.failed
	if h == nil {
		return fmt.Errorf("unit %s is not in an error state", name)
	}
	u.failed = nil
	if retry {
		u.queued = h
	} else {
		s.scheduler.record(u, *h)
	}
	return nil
}

// UpdateStatus has a unit run update-status when it has nothing else to do.
func (s *State) UpdateStatus(name string) error {
	u, err := s.records.unit(name)
	if err == nil {
		u.addSpare(hook{kind: updateStatus})
	}
	return err
}

// SetController starts or stops the controller.
func (s *State) SetController(up bool) {
	defer s.settle()
	s.records.down = !up
	s.journal.logf("controller up: %t", up)
	if up {
		return
	}
	for _, u := range s.records.units {
		u.refuseJobs(errDown.Error())
		if u.running != nil {
			u.running.cutOff = true
		}
	}
}

// Provision records that a new machine is ready for its units.
func (s *State) Provision(id string, link Link) {
	defer s.settle()
	if m := s.records.machines[id]; m != nil {
		m.link, m.on = link, true
	}
}

// SetPower records that a unit's machine is off or on, and returns its id.
func (s *State) SetPower(name string, on bool) (string, error) {
	defer s.settle()
	u, err := s.records.unit(name)
	if err != nil {
		return "", err
	}
	m := u.machine
	if !m.provisioned() || m.on == on {
		return "", fmt.Errorf("cannot switch machine %s of %s: it is not made yet, or is already so", m.id, name)
	}
	m.on = on
	s.journal.logf("machine %s on: %t", m.id, on)
	if !on {
		for _, u := range s.records.unitsOn(m) {
			s.interrupt(u, "the machine lost power")
			u.rebooted = u.started
		}
	}
	return m.id, nil
}
