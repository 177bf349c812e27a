package model

import (
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"
	"time"
)

func configGet(c *call) error {
	all := c.flags.BoolP("all", "a", false, "")
	if err := c.parseQuery(0, 1); err != nil {
		return err
	}
	if c.config == nil {
		c.config = c.Charm.settings(c.unit.app.options)
	}
	switch key := c.arg(0); {
	case key != "" && *all:
		return usage("cannot use argument --all together with key %q", key)
	case key != "":
		return c.print(c.config[key])
	}
	config := maps.Clone(c.config)
	maps.DeleteFunc(config, func(_ string, value any) bool { return value == nil && !*all })
	return c.print(config)
}

func isLeader(c *call) error {
	if err := c.parseQuery(0, 0); err != nil {
		return err
	}
	return c.print(c.leads())
}

func statusSet(c *call) error {
	app := c.flags.Bool("application", false, "")
	if err := c.parse(1, 2); err != nil {
		return err
	}
	state, message, u := c.arg(0), c.arg(1), c.unit
	if !slices.Contains([]string{"maintenance", "blocked", "waiting", "active"}, state) {
		return usage("invalid status %q", state)
	}
	if *app {
		return c.asLeader("set the application's status")
	}
	if state != u.workload || message != u.message {
		c.s.journal.logf("%s is %s: %s", c.Context, state, message)
	}
	u.setStatus = true
	u.setWorkload(state, message)
	return nil
}

func versionSet(c *call) error {
	if err := c.parse(1, 1); err != nil {
		return err
	}
	c.unit.app.version = c.arg(0)
	return nil
}

func jujuLog(c *call) error {
	level := c.flags.StringP("log-level", "l", "INFO", "")
	if err := c.parse(1, many); err != nil {
		return err
	}
	if !slices.Contains([]string{"TRACE", "DEBUG", "INFO", "WARN", "WARNING", "ERROR", "CRITICAL"}, strings.ToUpper(*level)) {
		return usage("unknown log level %q", *level)
	}
	c.s.journal.logf("%s %s: %s", c.Context, *level, strings.Join(c.args, " "))
	return nil
}

func resourceGet(c *call) error {
	if err := c.parse(1, 1); err != nil {
		return err
	}
	name, app := c.arg(0), c.unit.app
	if _, declared := c.Charm.Meta().Resources[name]; !declared {
		return usage("the charm has no resource %q", name)
	}
	resource, attached := app.resources[name]
	if !attached {
		return fmt.Errorf("could not download resource: resource %s/%s not found", app.name, name)
	}
	target := path.Join(AgentDir(c.Unit), "resources", name, c.Charm.Meta().Resources[name].Path)
	c.answer.Fetch, c.answer.Stdout = &Fetch{Resource: resource, Path: target}, []byte(target)
	return nil
}

func networkGet(c *call) error {
	link := c.unit.machine.link
	address := link.Address.Addr().String()
	parts := map[string]any{"bind-address": address, "ingress-address": address, "egress-subnets": []string{address + "/32"}}
	for name := range parts {
		c.flags.Bool(name, false, "")
	}
	chosen := c.relationFlag()
	if err := c.parseQuery(1, 1); err != nil {
		return err
	}
	if c.flags.Changed("relation") {
		if _, err := chosen(); err != nil {
			return err
		}
	}
	if endpoint := c.arg(0); !c.Charm.hasEndpoint(endpoint) && endpoint != "juju-info" {
		return usage("no network config found for binding %q", endpoint)
	}
	maps.DeleteFunc(parts, func(name string, _ any) bool { return !c.flags.Changed(name) })
	if len(parts) == 1 {
		return c.print(parts[sortedKeys(parts)[0]])
	}
	if len(parts) > 1 {
		return c.print(parts)
	}
	return c.print(map[string]any{
		"bind-addresses": []map[string]any{{
			"mac-address": link.MAC, "interface-name": link.Name,
			"addresses": []map[string]string{{"hostname": "", "value": address, "cidr": link.Address.Masked().String()}},
		}},
		"egress-subnets":    []string{address + "/32"},
		"ingress-addresses": []string{address},
	})
}

type goal struct {
	Status string `json:"status"`
	Since  string `json:"since"`
}

func newGoal(status string, since time.Time) goal {
	return goal{status, since.UTC().Format("2006-01-02 15:04:05Z")}
}

// goalState reads the controller's records, so it runs ahead of the hooks.
func goalState(c *call) error {
	if err := c.parseQuery(0, 0); err != nil {
		return err
	}
	app := c.unit.app
	relations := map[string]map[string]goal{}
	for _, r := range c.s.records.relationsOf(app) {
		if r.peer() {
			continue
		}
		goals := c.s.records.goals(r.remote(app))
		goals[r.remote(app).name] = newGoal("joined", time.Now())
		maps.Copy(goals, relations[r.endpoint(app)])
		relations[r.endpoint(app)] = goals
	}
	return c.print(map[string]any{"units": c.s.records.goals(app), "relations": relations})
}

func (db *records) goals(app *application) map[string]goal {
	goals := map[string]goal{}
	for _, u := range db.unitsOf(app) {
		status := u.workload
		if u.dying {
			status = "dying"
		} else if u.failed != nil {
			status = "error"
		}
		goals[u.name] = newGoal(status, u.since)
	}
	return goals
}

func stateGet(c *call) error {
	if err := c.parseQuery(0, 1); err != nil {
		return err
	}
	switch key := c.arg(0); {
	case key != "" && key != "-":
		return c.print(c.state[key])
	case len(c.state) == 0 && c.s.records.version == Juju4:
		return c.print(nil)
	}
	return c.print(c.state)
}

const maxStateKey, maxStateValue = 256, 64 << 10

func stateSet(c *call) error {
	file := c.flags.String("file", "", "")
	if err := c.parse(0, many); err != nil {
		return err
	}
	values, err := c.settings(*file)
	if err != nil {
		return err
	}
	for key, value := range values {
		if len(key) > maxStateKey || len(value) > maxStateValue {
			return denied(errors.New("max allowed key or value length exceeded"))
		}
	}
	maps.Copy(c.state, values)
	return nil
}

func stateDelete(c *call) error {
	if err := c.parse(1, 1); err != nil {
		return err
	}
	delete(c.state, c.arg(0))
	return nil
}
