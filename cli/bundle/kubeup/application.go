package kubeup

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"

	"gopkg.in/yaml.v3"

	"coven/cli/bundle"
	"coven/shared/catalog"
)

// application gathers the options of one application of the bundle.
type application struct {
	charm catalog.Charm
	units int
	// values, lists, flags and configs hold the options of each form, by name.
	values  map[string]string
	lists   map[string]map[string]string
	flags   map[string][]argument
	configs map[string]catalog.Mapping
}

func newApplication(role catalog.Role, units int) *application {
	return &application{
		charm: catalog.ForRole(role), units: units, values: map[string]string{},
		lists: map[string]map[string]string{}, flags: map[string][]argument{}, configs: map[string]catalog.Mapping{},
	}
}

func newMaster() *application { return newApplication(catalog.Master, 1) }

// newWorker has as many units as kube-up has nodes by default.
func newWorker() *application { return newApplication(catalog.Worker, 3) }

func (a *application) check(option, value string) error {
	o, _ := a.charm.Option(option)
	return o.Check(value)
}

func (a *application) set(option, value string) error {
	if err := a.check(option, value); err != nil {
		return err
	}
	a.values[option] = value
	return nil
}

var itemValue = regexp.MustCompile(`=[^:]*`)

// add puts a list of kube-up's after an option's default. Of two items that
// differ only in their value, the later stays.
func (a *application) add(option, list string) error {
	if a.lists[option] == nil {
		a.lists[option] = map[string]string{}
		o, _ := a.charm.Option(option)
		list = o.Default + "," + list
	}
	for item := range strings.FieldsSeq(strings.ReplaceAll(list, ",", " ")) {
		if err := a.check(option, item); err != nil {
			return err
		}
		a.lists[option][itemValue.ReplaceAllString(item, "")] = item
	}
	return nil
}

// configure sets a field of a program's configuration, named by its path with
// dots. A flag's value does not say whether it is a string, so the option's check does.
func (a *application) configure(option, field, value string) (err error) {
	quoted, err := json.Marshal(value)
	if err != nil {
		return err
	}
	for _, form := range []json.RawMessage{quoted, json.RawMessage(value)} {
		if !json.Valid(form) {
			continue
		}
		config := withField(a.configs[option], field, form)
		if err = a.check(option, string(config.JSON())); err == nil {
			a.configs[option] = config
			break
		}
	}
	return err
}

func withField(m catalog.Mapping, field string, value json.RawMessage) catalog.Mapping {
	changed := catalog.Mapping{}
	maps.Copy(changed, m)
	key, below, nested := strings.Cut(field, ".")
	if nested {
		var inner catalog.Mapping
		// A key that is missing leaves inner empty.
		_ = json.Unmarshal(m[key], &inner)
		value = withField(inner, below, value).JSON()
	}
	changed[key] = value
	return changed
}

type applicationYAML struct {
	Charm   string            `yaml:"charm"`
	Units   int               `yaml:"num_units"`
	Options map[string]string `yaml:"options,omitempty"`
}

func (a *application) yaml() applicationYAML {
	options := maps.Clone(a.values)
	for option, items := range a.lists {
		options[option] = strings.Join(slices.Sorted(maps.Values(items)), " ")
	}
	for option, arguments := range a.flags {
		var words []string
		for _, arg := range arguments {
			words = append(words, word(arg.Flag))
		}
		options[option] = strings.Join(words, " ")
	}
	for option, config := range a.configs {
		options[option] = string(config.JSON())
	}
	return applicationYAML{a.charm.Name, a.units, options}
}

func render(master, worker *application, notes []string) ([]byte, error) {
	var text bytes.Buffer
	text.WriteString("# Translated from a kube-up job. What the job leaves unset has Coven's default.\n")
	if len(notes) > 0 {
		fmt.Fprintf(&text, "#\n# %s\n#   %s\n", NotesTitle, strings.Join(notes, "\n#   "))
	}
	encoder := yaml.NewEncoder(&text)
	encoder.SetIndent(2)
	err := encoder.Encode(struct {
		Applications map[string]applicationYAML `yaml:"applications"`
		Relations    [][]string                 `yaml:"relations,flow"`
	}{
		map[string]applicationYAML{"master": master.yaml(), "worker": worker.yaml()},
		[][]string{{"master:" + catalog.KubeControl, "worker:" + catalog.KubeControl}},
	})
	err = errors.Join(err, encoder.Close())
	return text.Bytes(), err
}

// validate finds the faults that only show when variables are read together, such as ranges that overlap.
func validate(text []byte) error {
	f, err := os.CreateTemp("", "coven-kube-up-")
	if err != nil {
		return err
	}
	defer func() { _ = os.Remove(f.Name()) }()
	_, err = f.Write(text)
	if err := errors.Join(err, f.Close()); err != nil {
		return err
	}
	if _, err := bundle.Read(f.Name()); err != nil {
		// The bundle is a temporary file that the user never sees, so its line numbers are dropped.
		place := regexp.MustCompile(regexp.QuoteMeta(f.Name()) + `(:\d+)?: `)
		return errors.New(place.ReplaceAllString(err.Error(), ""))
	}
	return nil
}
