package charms

import (
	"fmt"
	"io/fs"
	"path"
	"strings"

	"gopkg.in/yaml.v3"

	"coven/shared/catalog"
	"coven/shared/payload"
)

// nodeConstraints ask Juju for a machine that passes preflight with room to spare.
const nodeConstraints = " cores=2 mem=4G root-disk=16G"

// Bundles returns Coven's bundles by file name, as they must read beside the
// packed charms and the payload.
func (b Build) Bundles() (map[string][]byte, error) {
	paths, err := fs.Glob(files, "*/*.yaml")
	bundles := map[string][]byte{}
	for _, name := range paths {
		if bundles[path.Base(name)], err = b.bundle(name); err != nil {
			return nil, fmt.Errorf("cannot make bundle %s: %w", name, err)
		}
	}
	return bundles, err
}

// bundle edits the tree, which keeps the comments and the order.
func (b Build) bundle(name string) ([]byte, error) {
	data, err := files.ReadFile(name)
	if err != nil {
		return nil, err
	}
	var document yaml.Node
	if err := yaml.Unmarshal([]byte(strings.ReplaceAll(string(data), "coven run", "juju run")), &document); err != nil {
		return nil, err
	}
	top := document.Content[0]
	top.Content = append([]*yaml.Node{scalar("default-base"), scalar("ubuntu@" + channels[0])}, top.Content...)
	applications := field(top, "applications").Content
	for i := 1; i < len(applications); i += 2 {
		app := applications[i]
		reference := field(app, "charm")
		c, known := catalog.ByName(reference.Value)
		if !known {
			continue
		}
		reference.Value = "./" + b.FileName(c)
		constraints := "arch=" + b.Arch
		if c.Role.IsNode() {
			constraints += nodeConstraints
			resources := &yaml.Node{Kind: yaml.MappingNode, Content: []*yaml.Node{scalar(catalog.PayloadResource), scalar("./" + payload.ArchiveName)}}
			app.Content = append(app.Content, scalar("resources"), resources)
		}
		app.Content = append(app.Content, scalar("constraints"), scalar(constraints))
	}
	_, data, err = render(name, &document)
	return data, err
}

func scalar(value string) *yaml.Node { return &yaml.Node{Kind: yaml.ScalarNode, Value: value} }

// field returns the value of a key, which is empty if the key is absent.
func field(mapping *yaml.Node, key string) *yaml.Node {
	for i := 0; i+1 < len(mapping.Content); i += 2 {
		if mapping.Content[i].Value == key {
			return mapping.Content[i+1]
		}
	}
	return &yaml.Node{}
}
