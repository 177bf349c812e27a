package command

import (
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"gopkg.in/yaml.v3"

	"coven/cli/model"
	"coven/cli/proposal"
	"coven/shared/catalog"
	"coven/shared/ledger"
	"coven/shared/spec"
	"coven/shared/suggest"
	"coven/shared/text"
)

// settings is the output of "coven config APP", in Juju's shape.
type settings struct {
	Application string             `json:"application"`
	Charm       string             `json:"charm"`
	Settings    map[string]setting `json:"settings"`
}

type setting struct {
	Type        string `json:"type"`
	Description string `json:"description"`
	Default     string `json:"default"`
	Source      string `json:"source"`
	Value       string `json:"value"`
}

func configCommand(env *environment) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "config APP [KEY[=VALUE]]...",
		Short: "Show or change an application's options",
		Long: `Show all of an application's options, print one, or set some. KEY=@FILE takes the
value from a file, and KEY=@- from standard input. A secret option can be set only
that way or with --file, and shows as a digest. An option that is set here stays
when a bundle that does not name it is deployed.

A change that touches a machine rolls out node by node. --dry-run shows which files
would change and which components would restart. A change that deletes objects or
data, or drops authentication, auditing, credentials or the enforcement of
NetworkPolicies, names them and asks first.`,
		Example:           "  coven config worker\n  coven config worker labels='tier=web'\n  coven config worker --file options.yaml\n  coven config master ceph-monitors=10.0.0.5 ceph-key=@admin.key\n  coven config master extra-manifests.cert-manager=@cert-manager.yaml",
		Args:              needs(1, -1),
		ValidArgsFunction: env.completeApps,
	}
	reset := cmd.Flags().StringSlice("reset", nil, "options to put back to their defaults")
	file := cmd.Flags().String("file", "", "a YAML `FILE` with options under the application's name, or - for standard input")
	format, change := addFormat(cmd, formatYAML), addChangeFlags(cmd)
	cmd.RunE = env.onModel(func(cmd *cobra.Command, m *model.Model, o model.Observation, args []string) error {
		name, words := args[0], args[1:]
		app, err := o.View.Application(name)
		if err != nil {
			return err
		}
		app = app.Complete()
		reads := len(*reset) == 0 && !cmd.Flags().Changed("file")
		if reads && len(words) == 0 {
			return write(cmd.OutOrStdout(), format, describeOptions(name, app))
		}
		if reads && len(words) == 1 && !strings.Contains(words[0], "=") {
			if _, err := findOption(app, words[0]); err != nil {
				return err
			}
			fmt.Fprintln(cmd.OutOrStdout(), app.Options[words[0]])
			return nil
		}
		var keys []string
		if cmd.Flags().Changed("file") {
			if keys, err = applyOptionFile(name, app, *file, cmd.InOrStdin()); err != nil {
				return err
			}
		}
		for _, word := range slices.Concat(words, *reset) {
			key, _, _ := strings.Cut(word, "=")
			keys = append(keys, key)
		}
		if err := editOptions(app, words, *reset, cmd.InOrStdin()); err != nil {
			return err
		}
		if faults := app.Check(name); len(faults) > 0 {
			return faults[0]
		}
		p := ledger.Proposal{Base: o.View.Spec.Revision, Secrets: spec.Secrets{}, FromBundle: proposal.SetByHand(o.View.Ledger, name, keys)}
		p.Configure = &ledger.Configuration{App: name, Application: app.Seal(p.Secrets)}
		return apply(env, cmd, m, o, p, change)
	})
	return cmd
}

func describeOptions(name string, app spec.Application) settings {
	charm := catalog.ForRole(app.Role)
	out := settings{Application: name, Charm: charm.Name, Settings: map[string]setting{}}
	for _, o := range app.Declared() {
		s := setting{Type: o.Type(), Description: o.Help(), Default: o.Default, Source: "default", Value: app.Options[o.Name]}
		if s.Value != o.Default {
			s.Source = "user"
		}
		out.Settings[o.Name] = s
	}
	return out
}

func findOption(app spec.Application, key string) (catalog.Option, error) {
	charm := catalog.ForRole(app.Role)
	o, ok := charm.Option(key)
	if !ok && app.Role == catalog.Master && strings.HasPrefix(key, catalog.SetPrefix) {
		return o, fmt.Errorf("%s has no option %q; %s", charm.Name, key, catalog.SetNameRule)
	}
	if !ok {
		return o, fmt.Errorf("%s has no option %q; %s", charm.Name, key, suggest.Hint(key, slices.Sorted(maps.Keys(app.Options))))
	}
	return o, nil
}

func editOptions(app spec.Application, words, reset []string, stdin io.Reader) error {
	for _, key := range reset {
		o, err := findOption(app, key)
		if err != nil {
			return err
		}
		if catalog.IsNamedSet(key) && app.Options[key] == "" {
			return fmt.Errorf("there is no set %s to reset; %s", key, suggest.Hint(key, slices.Sorted(maps.Keys(app.Options))))
		}
		app.Options[key] = o.Default
	}
	for _, word := range words {
		key, value, assigns := strings.Cut(word, "=")
		o, err := findOption(app, key)
		path, fromFile := strings.CutPrefix(value, "@")
		switch {
		case err != nil:
		case !assigns:
			err = usagef("%s has no value; write %[1]s=VALUE, or ask for one option alone", key)
		case slices.Contains(reset, key):
			err = usagef("%s is both set and reset; keep one", key)
		case fromFile:
			value, err = readOption(path, stdin, catalog.MaxValueBytes(key))
		case o.Secret && value != "":
			err = usagef("%s is a secret, and arguments show in the list of processes; write %[1]s=@FILE", key)
		}
		if err != nil {
			return err
		}
		app.Options[key] = value
	}
	return nil
}

// readOption drops final line breaks, as include-file:// does in a bundle.
func readOption(path string, source io.Reader, limit int) (string, error) {
	if path != "-" {
		file, err := os.Open(path)
		if err != nil {
			return "", fmt.Errorf("cannot read an option's value: %w", err)
		}
		defer file.Close()
		source = file
	}
	content, err := text.ReadUpTo(source, limit)
	if err != nil {
		return "", fmt.Errorf("cannot read @%s: %w", path, err)
	}
	value := strings.TrimRight(content, "\n")
	if value == "" {
		// That is what a command which failed leaves behind.
		err = fmt.Errorf("@%s is empty; to clear an option write KEY=, or use --reset", path)
	}
	return value, err
}

// applyOptionFile sets the options that a file has for an application, and returns their names.
func applyOptionFile(name string, app spec.Application, path string, stdin io.Reader) ([]string, error) {
	content, err := readOption(path, stdin, text.MaxBytes)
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
