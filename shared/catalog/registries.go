package catalog

import (
	"encoding/json"
	"fmt"
	"maps"
	"regexp"
	"slices"

	"gopkg.in/yaml.v3"

	"coven/shared/suggest"
)

// registryFields is one entry of custom_registries, as it was written.
type registryFields map[string]yaml.Node

var fieldName = regexp.MustCompile(`^[A-Za-z_-]{1,40}$`)

// registry gives each field its type. Errors name fields, and never their values.
func (f registryFields) registry(isJSON bool) (r Registry, err error) {
	var overridePath bool
	texts := map[string]*string{
		"url": &r.URL, "host": &r.Host, "username": &r.Username, "password": &r.Password,
		"ca_file": &r.CA, "cert_file": &r.Cert, "key_file": &r.Key,
	}
	switches := map[string]*bool{"insecure_skip_verify": &r.SkipVerify, "override_path": &overridePath}
	for _, name := range slices.Sorted(maps.Keys(f)) {
		node := f[name]
		var value string
		isText, isEmpty := node.Decode(&value) == nil, node.ShortTag() == "!!null"
		switch {
		case texts[name] == nil && switches[name] == nil:
			// A comma in a password with no quotes makes a key of the rest, which must not be shown.
			if isEmpty || !fieldName.MatchString(name) {
				return r, fmt.Errorf("line %d has an unknown field; put a value in quotes if it has a comma", node.Line)
			}
			known := slices.AppendSeq(slices.Collect(maps.Keys(texts)), maps.Keys(switches))
			return r, fmt.Errorf("there is no field %q; %s", name, suggest.Hint(name, slices.Sorted(slices.Values(known))))
		case isEmpty:
		case switches[name] != nil:
			if *switches[name], err = ParseBool(value); err != nil {
				return r, fmt.Errorf("its %s is not a boolean; write true or false", name)
			}
			if name == "override_path" {
				r.OverridePath = &overridePath
			}
		case isText:
			*texts[name] = value
		case name == "password" && isJSON && node.Kind == yaml.MappingNode:
			// Google's registries take a service account's JSON key as the password.
			if r.Password, err = asJSON(node); err != nil {
				return r, fmt.Errorf("its %s is an object that repeats a key; give it as a string", name)
			}
		default:
			return r, fmt.Errorf("its %s is not a string; put it in quotes", name)
		}
	}
	return r, nil
}

func asJSON(node yaml.Node) (string, error) {
	var object map[string]any
	if err := node.Decode(&object); err != nil {
		return "", err
	}
	data, err := json.Marshal(object)
	return string(data), err
}
