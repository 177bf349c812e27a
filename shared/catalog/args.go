package catalog

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"coven/shared/suggest"
)

// Args are an action's parameters as the operator typed them.
type Args map[string]string

// ParseArgs reads words of the form KEY=VALUE.
func ParseArgs(words []string) (Args, error) {
	args := Args{}
	for _, word := range words {
		key, value, ok := strings.Cut(word, "=")
		if _, twice := args[key]; !ok || twice {
			return nil, fmt.Errorf("cannot read %q; give each parameter once, as KEY=VALUE", word)
		}
		args[key] = value
	}
	return args, nil
}

// maxSeconds keeps a duration far from overflow.
const maxSeconds = 7 * 24 * 3600

// FindAction returns the action of a name that an operator gave.
func (c Charm) FindAction(name string) (Action, error) {
	if a, ok := c.Action(name); ok {
		return a, nil
	}
	var names []string
	for _, a := range c.Actions {
		names = append(names, a.Name)
	}
	return Action{}, fmt.Errorf("%s has no action %q; %s", c.Name, name, suggest.Hint(name, names))
}

// HasDefault is false for a required parameter, and for one that may be left out but cannot be empty, such as a number.
func (p Param) HasDefault() bool {
	return !p.Required && (p.Type == String && !p.NotEmpty || p.Default != "")
}

// Complete checks args against the action's parameters and fills in defaults.
func (a Action) Complete(args Args) (Args, error) {
	complete := Args{}
	var names []string
	for _, p := range a.Params {
		names = append(names, p.Name)
		value, given := args[p.Name]
		if !given && p.Required {
			return nil, fmt.Errorf("action %s needs %s=VALUE", a.Name, p.Name)
		}
		if !given && !p.HasDefault() {
			continue
		}
		if !given {
			value = p.Default
		}
		if p.NotEmpty && len(items(value)) == 0 {
			return nil, fmt.Errorf("%s is empty; give a value, or leave the parameter out", p.Name)
		}
		if n, err := strconv.Atoi(value); p.Type == Integer && (err != nil || n < 1 || n > maxSeconds) {
			return nil, fmt.Errorf("%s=%q is not valid; give a whole number from 1 to %d", p.Name, value, maxSeconds)
		}
		if p.Type == Boolean && value != "true" && value != "false" {
			return nil, fmt.Errorf("%s=%q is not valid; give true or false", p.Name, value)
		}
		complete[p.Name] = value
	}
	for _, name := range slices.Sorted(maps.Keys(args)) {
		if len(names) == 0 {
			return nil, fmt.Errorf("action %s takes no parameters; leave out %q", a.Name, name)
		}
		if !slices.Contains(names, name) {
			return nil, fmt.Errorf("action %s has no parameter %q; %s", a.Name, name, suggest.Hint(name, names))
		}
	}
	if a.Check != nil {
		return complete, a.Check(complete)
	}
	return complete, nil
}

// Number reads an integer parameter of completed args. One that was left out is 0.
func (a Args) Number(name string) int {
	// Complete has checked the number.
	n, _ := strconv.Atoi(a[name])
	return n
}

// Seconds reads an integer parameter of completed args as a duration.
func (a Args) Seconds(name string) time.Duration { return time.Duration(a.Number(name)) * time.Second }

// Bool reads a boolean parameter of completed args.
func (a Args) Bool(name string) bool { return a[name] == "true" }
