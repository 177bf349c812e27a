package model

import (
	"cmp"
	"errors"
	"maps"
	"slices"
	"strings"

	"github.com/juju/charm/v12"
)

var reservedResults = []string{"stdout", "stderr", "stdout-encoding", "stderr-encoding"}

// inAction passes on the error of parsing, or refuses a call from a hook.
func (c *call) inAction(parsing error) error {
	if parsing == nil && !c.IsAction() {
		return denied(errors.New("not running an action"))
	}
	return parsing
}

func actionGet(c *call) error {
	if err := c.inAction(c.parseQuery(0, 1)); err != nil {
		return err
	}
	var value any = c.job.params
	if key := c.arg(0); key != "" {
		for part := range strings.SplitSeq(key, ".") {
			level, _ := value.(map[string]any) // Below anything else there is nothing.
			value = level[part]
		}
	}
	return c.print(value)
}

func actionSet(c *call) error {
	if err := c.inAction(c.parse(1, many)); err != nil {
		return err
	}
	results := maps.Clone(c.job.Task.Results)
	for _, arg := range c.args {
		key, value, ok := strings.Cut(arg, "=")
		if !ok {
			return usage("argument %q must be of the form key...=value", arg)
		}
		for part := range strings.SplitSeq(key, ".") {
			if !charm.GetActionNameRule().MatchString(part) {
				return usage("key %q must start and end with lowercase alphanumeric, and contain only lowercase alphanumeric and hyphens", part)
			}
			if slices.Contains(reservedResults, part) {
				return usage("cannot set reserved action key %q", part)
			}
		}
		if key == "return-code" {
			return usage("return-code is Juju's to write")
		}
		// A value replaces a map of the same name, and a map a value.
		maps.DeleteFunc(results, func(old, _ string) bool { return strings.HasPrefix(old, key+".") || strings.HasPrefix(key, old+".") })
		results[key] = value
	}
	c.job.Task.Results = results
	return nil
}

func actionFail(c *call) error {
	if err := c.inAction(c.parse(0, 1)); err != nil {
		return err
	}
	c.job.Task.Status, c.job.Task.Message = "failed", cmp.Or(c.arg(0), "action failed without reason given, check action for errors")
	return nil
}

func actionLog(c *call) error {
	if err := c.inAction(c.parse(1, many)); err != nil {
		return err
	}
	line := strings.Join(c.args, " ")
	c.job.Task.Log = append(c.job.Task.Log, line)
	c.s.journal.logf("%s: %s", c.Context, line)
	return nil
}
