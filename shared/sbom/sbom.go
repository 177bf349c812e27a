// Package sbom makes the software bill of materials of a release, and gathers the licence texts of all that is in it.
//
// It reads the finished files. Go records in each program the modules that it was linked from, and their texts are
// in the module cache. The payload's build notes which of the distribution's packages it used.
package sbom

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// Bill collects files, and the components that they are made of.
type Bill struct {
	files []file
	// components are keyed by their package URLs.
	components map[string]*component
	goTool     goTool
	// problems name the files and the components that cannot be shipped. They are reported together.
	problems []error
}

// file is a shipped file.
type file struct {
	// path is relative to the release's folder, or to the file that holds this one.
	path   string
	sha256 string
	// image is the name of the image, if the file is an image archive.
	image string
	// madeOf has package URLs. It is empty if all of the file is Coven's own.
	madeOf []string
	inside []file
}

// component is somebody else's work: a Go module, Go's standard library, or a package of the distribution.
type component struct {
	name, version, purl string
	// sha256 is the checksum that go.sum has for a module, in hexadecimal.
	sha256 string
	// source tells a reader where the source code is, and sourceURL tells a program.
	source, sourceURL string
	texts             []text
	// declared has the component's own names for its licences, if it gives them in a form that a program can read.
	declared []string
}

// text is a licence, or a notice that must go with one.
type text struct {
	name, content string
	// nested is set if the text is for only a part of the component.
	nested bool
}

// add returns the package URL of c. The first time that it sees c, it calls read for the texts.
func (b *Bill) add(c component, read func() ([]text, error)) string {
	if b.components[c.purl] == nil {
		var err error
		if c.texts, err = read(); err != nil {
			b.problems = append(b.problems, fmt.Errorf("%s %s has no licence text: %w", c.name, c.version, err))
		}
		b.components[c.purl] = &c
	}
	return c.purl
}

func (b *Bill) sortedComponents() []*component {
	return slices.SortedFunc(maps.Values(b.components), func(x, y *component) int { return strings.Compare(x.purl, y.purl) })
}

// check names each file that no component accounts for, and each component that has no licence text.
func (b *Bill) check() error { return errors.Join(b.problems...) }
