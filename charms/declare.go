package charms

import (
	"bytes"
	"errors"
	"fmt"
	"strings"

	"gopkg.in/yaml.v3"

	"coven/shared/catalog"
	"coven/shared/payload"
)

// channels are the Ubuntu releases that the charms run on. The first is the default.
var channels = []string{"24.04", "22.04"}

type text struct {
	name string
	data []byte
}

func (b Build) declare(c catalog.Charm) (texts []text, err error) {
	add := func(name string, data []byte, failure error) {
		texts, err = append(texts, text{name, data}), errors.Join(err, failure)
	}
	readme, missing := files.ReadFile(strings.TrimPrefix(c.Name, "coven-") + "/README.md")
	add("README.md", readme, missing)
	add("version", []byte(b.Version+"\n"), nil)
	// The description is the README's first paragraph.
	_, description, _ := strings.Cut(string(readme), "\n\n")
	description, _, _ = strings.Cut(description, "\n\n")
	add(render("metadata.yaml", metadataOf(c, description)))
	add(render("config.yaml", configOf(c)))
	add(render("actions.yaml", actionsOf(c)))
	add(render("manifest.yaml", b.manifest()))
	add(render("charmcraft.yaml", b.charmcraft()))
	return texts, err
}

func render[T any](name string, v T) (string, []byte, error) {
	var out bytes.Buffer
	encoder := yaml.NewEncoder(&out)
	encoder.SetIndent(2)
	if err := errors.Join(encoder.Encode(v), encoder.Close()); err != nil {
		return name, nil, fmt.Errorf("cannot write %s: %w", name, err)
	}
	return name, out.Bytes(), nil
}

type metadata struct {
	Name        string              `yaml:"name"`
	Summary     string              `yaml:"summary"`
	Description string              `yaml:"description"`
	Assumes     []string            `yaml:"assumes"`
	Provides    map[string]endpoint `yaml:"provides,omitempty"`
	Requires    map[string]endpoint `yaml:"requires,omitempty"`
	Peers       map[string]endpoint `yaml:"peers,omitempty"`
	Resources   map[string]resource `yaml:"resources,omitempty"`
}

type endpoint struct {
	Interface string `yaml:"interface"`
	Limit     int    `yaml:"limit,omitempty"`
	Optional  bool   `yaml:"optional,omitempty"`
}

type resource struct {
	Type        string `yaml:"type"`
	Filename    string `yaml:"filename"`
	Description string `yaml:"description"`
}

func metadataOf(c catalog.Charm, description string) metadata {
	m := metadata{
		Name: c.Name, Summary: c.Summary, Description: description, Assumes: []string{"juju >= 3.6"},
		Provides: map[string]endpoint{}, Requires: map[string]endpoint{}, Peers: map[string]endpoint{},
	}
	for _, e := range c.Endpoints {
		switch {
		case e.Name == catalog.CNI:
			// It spans applications, which no peer relation of Juju's can, and only gossip carries it.
		case e.Side == catalog.Provides:
			m.Provides[e.Name] = endpoint{Interface: e.Interface}
		case e.Side == catalog.Requires:
			m.Requires[e.Name] = endpoint{Interface: e.Interface, Limit: 1, Optional: c.Role == catalog.Master}
		default:
			m.Peers[e.Name] = endpoint{Interface: e.Interface}
		}
	}
	if c.Role.IsNode() {
		m.Resources = map[string]resource{catalog.PayloadResource: {
			Type: "file", Filename: payload.ArchiveName, Description: "Kubernetes' programs and images. All applications of a cluster need the same.",
		}}
	}
	if c.Role == catalog.Master {
		m.Resources[catalog.ManifestsResource] = resource{
			Type: "file", Filename: "manifests.tar.gz", Description: "Optional sets of extra manifests: an archive with a file NAME.yaml for each.",
		}
	}
	if c.Role == catalog.E2E {
		m.Resources = map[string]resource{catalog.PayloadResource: {
			Type: "file", Filename: payload.ArchiveName, Description: "A payload with upstream's tests. The built-in checks need none.",
		}}
	}
	return m
}

type config struct {
	Options map[string]option `yaml:"options"`
}

type option struct {
	Type        string  `yaml:"type"`
	Default     *string `yaml:"default,omitempty"`
	Description string  `yaml:"description"`
}

func configOf(c catalog.Charm) config {
	options := map[string]option{}
	for _, o := range c.Options {
		declared := option{Type: o.Type(), Default: &o.Default, Description: o.Help()}
		if o.Secret {
			declared.Default, declared.Description = nil, o.Help()+` Give the URI of a secret that has it under the key "value".`
		}
		options[o.Name] = declared
	}
	return config{options}
}

type action struct {
	Description string           `yaml:"description"`
	Params      map[string]param `yaml:"params,omitempty"`
	Required    []string         `yaml:"required,omitempty"`
	// Parallel lets the machine's other units run hooks meanwhile. The agent takes one action at a time itself.
	Parallel bool `yaml:"parallel"`
	// AdditionalProperties has another default in Juju 4.0 than in 3.6.
	AdditionalProperties bool `yaml:"additionalProperties"`
}

type param struct {
	Type        catalog.ParamType `yaml:"type"`
	Description string            `yaml:"description"`
	Default     *yaml.Node        `yaml:"default,omitempty"`
}

func actionsOf(c catalog.Charm) map[string]action {
	tags := map[catalog.ParamType]string{catalog.String: "!!str", catalog.Integer: "!!int", catalog.Boolean: "!!bool"}
	actions := map[string]action{}
	for _, a := range c.Actions {
		declared := action{Description: a.Description, Params: map[string]param{}, Parallel: true}
		for _, p := range a.Params {
			schema := param{Type: p.Type, Description: p.Description}
			if p.Required {
				declared.Required = append(declared.Required, p.Name)
			} else if p.HasDefault() {
				schema.Default = &yaml.Node{Kind: yaml.ScalarNode, Tag: tags[p.Type], Value: p.Default}
			}
			declared.Params[p.Name] = schema
		}
		actions[a.Name] = declared
	}
	return actions
}

type manifest struct {
	Bases []base `yaml:"bases"`
}

type base struct {
	Name          string   `yaml:"name"`
	Channel       string   `yaml:"channel"`
	Architectures []string `yaml:"architectures"`
}

func (b Build) manifest() (m manifest) {
	for _, channel := range channels {
		m.Bases = append(m.Bases, base{Name: "ubuntu", Channel: channel, Architectures: []string{b.Arch}})
	}
	return m
}

// charmcraft is for those who pack an unzipped charm again, to publish it.
type charmcraft struct {
	Type      string               `yaml:"type"`
	Platforms map[string]*struct{} `yaml:"platforms"`
	Parts     map[string]part      `yaml:"parts"`
}

type part struct {
	Plugin string   `yaml:"plugin"`
	Source string   `yaml:"source"`
	Prime  []string `yaml:"prime"`
}

func (b Build) charmcraft() charmcraft {
	c := charmcraft{
		Type: "charm", Platforms: map[string]*struct{}{},
		Parts: map[string]part{"programs": {Plugin: "dump", Source: ".", Prime: []string{Dispatch, "*-agent", "coven-*", "README.md", "version"}}},
	}
	for _, channel := range channels {
		c.Platforms["ubuntu@"+channel+":"+b.Arch] = nil
	}
	return c
}
