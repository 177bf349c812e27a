package command

import (
	"fmt"
	"io"
	"maps"
	"slices"

	"gopkg.in/yaml.v3"

	"coven/shared/spec"
	"coven/shared/text"
)

// applyOptionFile sets the options that a file has for an application, and returns their names.
func applyOptionFile(name string, app spec.Application, path string, stdin io.Reader) ([]string, error) {
	content, err := readOption(path, stdin)
	if err != nil {
		return nil, err
	}
	values, err := parseOptionFile(name, app, content)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	keys := slices.Sorted(maps.Keys(values))
	for _, key := range keys {
		o, err := findOption(app, key)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", path, err)
		}
		if app.Options[key] = o.Default; values[key] != nil {
			app.Options[key] = *values[key]
		}
	}
	return keys, nil
}

// parseOptionFile reads Juju's two forms: options under the application's name,
// or what "config APP" prints. A nil value stands for the default. The parser's
// errors are left out, since they may quote a secret.
func parseOptionFile(name string, app spec.Application, content string) (values map[string]*string, err error) {
	var top map[string]yaml.Node
	if yaml.Unmarshal([]byte(text.JSONAsYAML(content)+"\n"), &top) != nil {
		return nil, fmt.Errorf("it is not a YAML mapping with each key once; write %q, and under it an indented KEY: VALUE for each option", name+":")
	}
	if printed, ok := top["settings"]; ok && top["application"].Value == name {
		var settings map[string]struct{ Value *string }
		if printed.Decode(&settings) != nil {
			return nil, fmt.Errorf("line %d: each of the settings must have one value, as text", printed.Line)
		}
		// It lists every option, so only those that were edited count as set.
		values = map[string]*string{}
		for key, s := range settings {
			if present, known := app.Options[key]; !known || s.Value == nil || *s.Value != present {
				values[key] = s.Value
			}
		}
		return values, nil
	}
	section, ok := top[name]
	if !ok {
		return nil, fmt.Errorf("it has no options for %s; write %q, and under it an indented KEY: VALUE for each option", name, name+":")
	}
	if section.Decode(&values) != nil {
		return nil, fmt.Errorf("line %d: each option of %s must be there once, with one value; put YAML in quotes, or on the lines under \"KEY: |\"", section.Line, name)
	}
	return values, nil
}
