package build

import (
	"maps"
	"slices"

	"coven/shared/payload"
	"coven/templates"
	declared "coven/templates/addon"
)

// addonParts lists the images and templates of all the add-ons that have a part.
func addonParts() (all []output, err error) {
	for _, a := range templates.Addons {
		if a.Part == nil {
			continue
		}
		outputs, err := addonPart(a.Name, *a.Part)
		if err != nil {
			return nil, err
		}
		all = append(all, outputs...)
	}
	return all, nil
}

func addonPart(name string, part declared.Part) (outputs []output, err error) {
	p, err := parsePins(part.GoMod)
	if err != nil {
		return nil, err
	}
	version := p.versions[part.Module]
	var stamps []string
	if part.VersionVariable != "" {
		stamps = append(stamps, "-X "+part.VersionVariable+"="+version)
	}
	m := &module{Name: name, Files: []source{{"go.mod", part.GoMod}, {"go.sum", part.GoSum}}, Flags: goFlags(sharedTags, stamps...)}
	for _, imageName := range slices.Sorted(maps.Keys(part.Programs)) {
		main := part.Programs[imageName]
		img := image{Name: payload.ImageName(imageName, version), Path: main.Path, User: nonRoot}
		if main.Root {
			img.User = ""
		}
		outputs = append(outputs, archive(payload.UseMaster, &program{Name: imageName, Module: m, Package: main.Package}, img))
	}
	for _, t := range part.Templates {
		v, err := pinnedTemplate(p, part.GoSum, t.Module, t.Files)
		if err != nil {
			return nil, err
		}
		outputs = append(outputs, output{File: payload.File{Path: t.Path, Use: payload.UseMaster}, Vendored: v})
	}
	for i := range outputs {
		outputs[i].File.Part = name
	}
	return outputs, nil
}
