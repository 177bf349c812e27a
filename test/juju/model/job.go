package model

import (
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"gopkg.in/yaml.v3"

	"coven/test/juju/wire"
)

// Task is the outcome of an action.
type Task struct {
	// Status is "completed" or "failed".
	Status, Message string
	ReturnCode      int
	// Results is by key as given to action-set, with its dots.
	Results        map[string]string
	Log            []string
	Stdout, Stderr string
}

// Job is an action or a juju-exec, from when it is asked for.
type Job struct {
	// Done is set once Task is final.
	Done bool
	Task Task

	id        int
	name      string
	params    map[string]any
	parallel  bool
	script    string
	noContext bool
	// hook carries the relation that juju-exec names.
	hook hook
}

func (j *Job) finish(exit Exit, err error) {
	j.Done = true
	j.Task.ReturnCode, j.Task.Stdout, j.Task.Stderr = exit.Code, exit.Stdout, exit.Stderr
	if err != nil {
		j.Task.Status, j.Task.Message = "failed", err.Error()
	} else if j.Task.Status == "" {
		j.Task.Status = "completed"
	}
}

func (j *Job) refuse(why string) { j.finish(Exit{}, errors.New(why)) }

func (u *unit) refuseJobs(why string) {
	for _, j := range u.jobs {
		j.refuse(why)
	}
	u.jobs = nil
}

// Reply is what juju-exec relays once its job is done.
func (j *Job) Reply() wire.Reply {
	if j.Task.Status == "failed" && j.Task.ReturnCode == 0 {
		return failure(errors.New(j.Task.Message))
	}
	return wire.Reply{Stdout: []byte(j.Task.Stdout), Stderr: []byte(j.Task.Stderr), Code: j.Task.ReturnCode}
}

// Run queues an action. Values parse as YAML, and dots in keys nest.
func (s *State) Run(name, action string, given map[string]string) (*Job, error) {
	u, err := s.records.unit(name)
	if err != nil {
		return nil, err
	}
	if s.records.down {
		return nil, errDown
	}
	spec, ok := u.app.charm.Actions().ActionSpecs[action]
	if !ok {
		return nil, fmt.Errorf("action %q not defined on unit %q", action, u.name)
	}
	if _, stated := spec.Params["additionalProperties"]; !stated {
		spec.Params = maps.Clone(spec.Params)
		spec.Params["additionalProperties"] = s.records.version == Juju3
	}
	params, err := parseParams(given)
	if err == nil {
		err = spec.ValidateParams(params)
	}
	if err == nil {
		params, err = spec.InsertDefaults(params)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot run %s on %s: %w", action, u.name, err)
	}
	job := &Job{
		Task: Task{Results: map[string]string{}},
		id:   2 * (s.records.count("task") + 1), name: action, params: params, parallel: spec.Parallel && spec.ExecutionGroup == "",
	}
	u.jobs = append(u.jobs, job)
	return job, nil
}

func parseParams(given map[string]string) (map[string]any, error) {
	params := map[string]any{}
	for _, key := range sortedKeys(given) {
		var value any = ""
		if err := yaml.Unmarshal([]byte(given[key]), &value); err != nil {
			return nil, fmt.Errorf("parameter %s: %w", key, err)
		}
		parts := strings.Split(key, ".")
		level := params
		for _, part := range parts[:len(parts)-1] {
			next, ok := level[part].(map[string]any)
			if !ok {
				next = map[string]any{}
				level[part] = next
			}
			level = next
		}
		level[parts[len(parts)-1]] = value
	}
	return params, nil
}

var unitOrTag = regexp.MustCompile(`^[a-z][a-z0-9-]*/\d+$|^unit-[a-z][a-z0-9-]*-\d+$`)

// jujuExec queues a script. Its failure is the caller's business, not the unit's.
func (s *State) jujuExec(req wire.Request) (*Job, error) {
	if req.Context != "" {
		return nil, fmt.Errorf("juju-exec cannot be called from within a hook, have context %q", req.Context)
	}
	flags := newFlags(req.Tool)
	name := flags.StringP("u", "u", "", "")
	relation := flags.StringP("relation", "r", "", "")
	remote := flags.String("remote-unit", "", "")
	remoteApp := flags.String("remote-app", "", "")
	force := flags.Bool("force-remote-unit", false, "")
	noContext := flags.Bool("no-context", false, "")
	if err := flags.Parse(req.Args); err != nil {
		return nil, usage("%w", err)
	}
	args := flags.Args()
	if !flags.Changed("u") && !*noContext && len(args) > 0 && unitOrTag.MatchString(args[0]) {
		*name, args = args[0], args[1:]
	}
	switch {
	case len(args) == 0 || args[0] == "":
		return nil, usage("missing commands")
	case *noContext && (*name != "" || *relation != ""):
		return nil, usage("--no-context cannot be passed with a unit or a relation")
	case *relation == "" && *remote+*remoteApp != "":
		return nil, usage("remote unit or application provided without a relation")
	case s.records.down:
		return nil, errDown
	}
	units := s.records.unitsWhere(func(u *unit) bool {
		return u.machine.id == req.Machine && u.charm != nil && (*name == "" || *name == u.name || *name == tag(u.name))
	})
	if len(units) == 0 || len(units) > 1 && !*noContext {
		return nil, fmt.Errorf("unit %q not found on this machine", *name)
	}
	u, job := units[0], &Job{name: req.Tool, script: script(args), noContext: *noContext}
	if *relation != "" {
		r, err := s.records.findRelation(u, *relation)
		if err != nil {
			return nil, err
		}
		job.hook = hook{relation: r, remote: *remote}
		members := sortedKeys(u.views[r.id].members)
		if *remote == "" && len(members) == 1 {
			job.hook.remote = members[0]
		}
		if !*force && !slices.Contains(members, job.hook.remote) {
			return nil, fmt.Errorf("unknown or ambiguous remote unit %q; possibilities are %v", *remote, members)
		}
	}
	u.jobs = append(u.jobs, job)
	return job, nil
}

// script takes one argument as shell text, and several as words.
func script(args []string) string {
	if len(args) == 1 {
		return args[0]
	}
	words := make([]string, len(args))
	for i, arg := range args {
		if words[i] = arg; strings.ContainsAny(arg, " \t\n") {
			words[i] = "'" + strings.ReplaceAll(arg, "'", `'\''`) + "'"
		}
	}
	return strings.Join(words, " ")
}
