package model

import (
	"errors"
	"fmt"
	"maps"
	"strconv"
	"strings"

	"github.com/juju/charm/v12"
)

var (
	errDown    = errors.New("connection is shut down")
	errDeposed = errors.New("this unit is not the leader")
)

// Context is one run of a hook, an action or a juju-exec.
type Context struct {
	// ID is JUJU_CONTEXT_ID.
	ID            string
	Unit, Machine string
	// Name is the hook's or the action's, or "juju-exec".
	Name string
	// Charm must be in the unit's charm folder before it runs.
	Charm *Charm
	// Script is for bash. If it is empty, dispatch runs.
	Script string

	s    *State
	unit *unit
	hook hook
	job  *Job

	// led is set if the unit has had reason to think it leads, and follower once
	// it cannot lead for the rest of the run.
	led, follower bool
	// refused is set when a call fails because leadership has moved, and cutOff
	// when the controller goes down.
	refused, cutOff    bool
	ended, interrupted bool

	config charm.Settings
	// The writes that wait for exit status 0.
	unitWrites, appWrites map[*relation]map[string]string
	ports                 ports
	state                 map[string]string
	secrets               map[string]*secret // nil for a removed one
	refreshed             map[string]int     // the revisions to follow from now on
	needsLeader           bool
}

func (s *State) begin(u *unit, h hook, job *Job) *Context {
	c := &Context{
		Unit: u.name, Machine: u.machine.id, Name: h.name(u), Charm: u.charm,
		s: s, unit: u, hook: h, job: job, led: u.app.leader == u,
		unitWrites: map[*relation]map[string]string{}, appWrites: map[*relation]map[string]string{},
		ports: maps.Clone(u.ports), state: maps.Clone(u.state), secrets: map[string]*secret{}, refreshed: map[string]int{},
	}
	if job != nil {
		c.Name, c.Script = job.name, job.script
	} else {
		s.history[u.name] = append(s.history[u.name], c.Name)
	}
	c.ID = fmt.Sprintf("%s-%s-%d", u.name, c.Name, s.records.count("context"))
	for id, v := range u.views {
		// Juju's agent may serve a member's bag from memory until that
		// member's next hook.
		if s.scheduler.dice == nil {
			clear(v.cache)
		} else if h.relation != nil && h.relation.id == id && job == nil {
			delete(v.cache, h.remote)
		}
	}
	u.running, s.contexts[c.ID] = c, c
	s.journal.logf("%s", strings.TrimSpace(fmt.Sprintf("%s begins %s", c, h.remote)))
	return c
}

func (c *Context) String() string { return c.Unit + " " + c.Name }

// IsAction reports whether the run is an action's.
func (c *Context) IsAction() bool { return c.job != nil && c.job.script == "" }

// Interrupted reports that the run's unit or machine is gone.
func (c *Context) Interrupted() bool { return c.interrupted }

// AppWrites returns the pending writes to the application's bags, of all relations.
func (c *Context) AppWrites() map[string]string {
	all := map[string]string{}
	for _, writes := range c.appWrites {
		maps.Copy(all, writes)
	}
	return all
}

// leads is is-leader. As in Juju, one "no" holds for the rest of the run.
func (c *Context) leads() bool {
	c.follower = c.follower || c.unit.app.leader != c.unit
	c.led = c.led || !c.follower
	return !c.follower
}

// asLeader guards what only a leader may do. A unit that loses leadership in
// mid-run is not to blame for trying.
func (c *Context) asLeader(what string) error {
	if c.leads() {
		return nil
	}
	err := fmt.Errorf("cannot %s: %w", what, errDeposed)
	if !c.led {
		return denied(err)
	}
	c.refused = true
	return err
}

func tag(unit string) string { return "unit-" + strings.ReplaceAll(unit, "/", "-") }

// AgentDir is a unit's folder on its machine.
func AgentDir(unit string) string { return "/var/lib/juju/agents/" + tag(unit) }

// CharmDir is where a unit's hooks start.
func CharmDir(unit string) string { return AgentDir(unit) + "/charm" }

// ToolsDir holds a unit's hook tools.
func ToolsDir(unit string) string { return "/var/lib/juju/tools/" + tag(unit) }

const systemPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

// Env is the run's whole environment. address is where the tools call.
func (c *Context) Env(address string) []string {
	if c.job != nil && c.job.noContext {
		return []string{"PATH=" + systemPath}
	}
	env := map[string]string{
		"PATH": ToolsDir(c.Unit) + ":" + systemPath, "LANG": "C.UTF-8", "DEBIAN_FRONTEND": "noninteractive",
		"JUJU_UNIT_NAME": c.Unit, "JUJU_MACHINE_ID": c.Machine, "JUJU_CONTEXT_ID": c.ID,
		"JUJU_CHARM_DIR": CharmDir(c.Unit), "CHARM_DIR": CharmDir(c.Unit),
		"JUJU_MODEL_NAME": "default", "JUJU_MODEL_UUID": c.s.records.uuid, "JUJU_VERSION": c.s.records.version + ".0",
		"JUJU_API_ADDRESSES": address, "JUJU_AGENT_SOCKET_ADDRESS": address, "JUJU_AGENT_SOCKET_NETWORK": "tcp",
		"JUJU_HOOK_NAME": "", "JUJU_AVAILABILITY_ZONE": "", "JUJU_PRINCIPAL_UNIT": "", "CLOUD_API_VERSION": "",
		"JUJU_CHARM_HTTP_PROXY": "", "JUJU_CHARM_HTTPS_PROXY": "", "JUJU_CHARM_FTP_PROXY": "", "JUJU_CHARM_NO_PROXY": "",
	}
	if c.job == nil {
		env["JUJU_DISPATCH_PATH"], env["JUJU_HOOK_NAME"] = "hooks/"+c.Name, c.Name
	} else if c.IsAction() {
		id := strconv.Itoa(c.job.id)
		env["JUJU_DISPATCH_PATH"], env["JUJU_ACTION_NAME"] = "actions/"+c.Name, c.Name
		env["JUJU_ACTION_UUID"], env["JUJU_ACTION_TAG"] = id, "action-"+id
	}
	if r, app := c.hook.relation, c.unit.app; r != nil {
		env["JUJU_RELATION"], env["JUJU_RELATION_ID"] = r.endpoint(app), r.idFor(app)
		env["JUJU_REMOTE_APP"], env["JUJU_REMOTE_UNIT"] = r.remote(app).name, c.hook.remote
	}
	if c.hook.departing != "" {
		env["JUJU_DEPARTING_UNIT"] = c.hook.departing
	}
	if id := c.hook.secret; id != "" {
		env["JUJU_SECRET_ID"], env["JUJU_SECRET_LABEL"] = c.s.records.uri(id), c.label(id)
	}
	var list []string
	for _, name := range sortedKeys(env) {
		list = append(list, name+"="+env[name])
	}
	return list
}
