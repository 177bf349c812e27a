package catalog

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"coven/shared/text"
)

// Flag is an argument of a program, without its dashes.
type Flag struct {
	Name  string `json:"name"`
	Value string `json:"value"`
}

func (f Flag) String() string { return "--" + f.Name + "=" + f.Value }

// InPod returns f for a container's command, where Kubernetes would expand $(NAME).
func (f Flag) InPod() Flag { return Flag{f.Name, strings.ReplaceAll(f.Value, "$", "$$")} }

var (
	// flagWord ends at a space, unless its value is in quotes.
	flagWord = regexp.MustCompile(`[^\s=]+=(?:"[^"]*"|'[^']*')(?:\s|$)|\S+`)
	flagName = regexp.MustCompile(`^[a-zA-Z][a-zA-Z0-9_.-]*$`)
	// upstreamName is that of a feature gate or an admission plugin.
	upstreamName = regexp.MustCompile(`^[A-Z][A-Za-z0-9]*$`)
	apiName      = regexp.MustCompile(`^[a-z0-9][a-z0-9.-]*(/[a-z0-9]+){0,2}$`)
)

// trimmed drops outer spaces, and the byte-order mark that a value from Juju or a stored spec may have.
func trimmed(s string) string { return strings.TrimSpace(text.Decode(s)) }

// ParseFlags reads an option with extra arguments. A flag with no value is true.
func ParseFlags(s string) ([]Flag, error) {
	var flags []Flag
	awaitsValue := false
	for _, word := range flagWord.FindAllString(trimmed(s), -1) {
		// The pattern treats a non-ASCII space as a word. Keep it, so that it is refused below.
		word = cmp.Or(strings.TrimSpace(word), word)
		name, value, hasValue := strings.Cut(strings.TrimLeft(word, "-"), "=")
		dashed := word[0] == '-'
		switch {
		case awaitsValue && !dashed:
			return nil, fmt.Errorf("%q follows a flag with no value; write %s=%[1]s", word, flags[len(flags)-1].Name)
		case !flagName.MatchString(name) || strings.ContainsFunc(value, isUnseen):
			return nil, fmt.Errorf("%q is not a flag; write FLAG=VALUE, separated by plain spaces", word)
		case !hasValue:
			value = "true"
		case strings.IndexAny(value, `"'`) == 0:
			if len(value) < 2 || value[len(value)-1] != value[0] {
				return nil, fmt.Errorf("the quote in %s does not close at the end of the value; quote all of it, or none", name)
			}
			value = value[1 : len(value)-1]
		}
		awaitsValue = dashed && !hasValue
		// Kubernetes' programs take either spelling.
		flags = append(flags, Flag{strings.ReplaceAll(name, "_", "-"), value})
	}
	return flags, nil
}

func isUnseen(r rune) bool { return !unicode.IsPrint(r) }

// parseAllowedFlags refuses the flags that Coven must set itself.
func parseAllowedFlags(s string, restrictions []restriction) ([]Flag, error) {
	flags, err := ParseFlags(s)
	for _, f := range flags {
		for _, c := range restrictions {
			if c.covers(f.Name) && (c.allows == nil || !c.allows(f.Value)) {
				return flags, fmt.Errorf("cannot take %s: %s", f.Name, c.why)
			}
		}
	}
	return flags, err
}

// items splits a list at commas and spaces.
func items(s string) []string { return strings.Fields(strings.ReplaceAll(trimmed(s), ",", " ")) }

// ParseBool reads a boolean, in any of YAML's spellings.
func ParseBool(s string) (bool, error) {
	switch strings.ToLower(trimmed(s)) {
	case "true", "yes", "on", "y":
		return true, nil
	case "false", "no", "off", "n":
		return false, nil
	}
	return false, fmt.Errorf("%q is not a boolean; write true or false", s)
}

// Switches are names that are turned on or off.
type Switches map[string]bool

// String is the form that a flag takes, in the order of the names.
func (s Switches) String() string {
	var pairs []string
	for name, on := range s {
		pairs = append(pairs, fmt.Sprintf("%s=%t", name, on))
	}
	slices.Sort(pairs)
	return strings.Join(pairs, ",")
}

func parseSwitches(s string, valid *regexp.Regexp, example string) (Switches, error) {
	switches := Switches{}
	for _, item := range items(s) {
		name, value, hasValue := strings.Cut(item, "=")
		on, err := ParseBool(value)
		if !valid.MatchString(name) || hasValue && err != nil {
			return nil, fmt.Errorf("cannot read %q; write the like of %s=true or %[2]s=false", item, example)
		}
		if _, twice := switches[name]; twice {
			return nil, fmt.Errorf("%s is given twice; keep one", name)
		}
		switches[name] = on || !hasValue
	}
	return switches, nil
}

// ParseFeatureGates reads the feature-gates option.
func ParseFeatureGates(s string) (Switches, error) {
	return parseSwitches(s, upstreamName, "SomeFeature")
}

// ParseRuntimeConfig reads the runtime-config option.
func ParseRuntimeConfig(s string) (Switches, error) {
	return parseSwitches(s, apiName, "resource.k8s.io/v1beta2")
}

// ParsePlugins reads a list of admission plugins.
func ParsePlugins(s string) ([]string, error) {
	names := items(s)
	for _, name := range names {
		if !upstreamName.MatchString(name) {
			return nil, fmt.Errorf("%q is not the name of an admission plugin; write the like of AlwaysPullImages", name)
		}
	}
	return slices.Compact(slices.Sorted(slices.Values(names))), nil
}

func parseDisabledPlugins(s string) ([]string, error) {
	names, err := ParsePlugins(s)
	if !keepsGuardPlugins(s) {
		err = fmt.Errorf("cannot take it: %s", whyGuards)
	}
	return names, err
}
