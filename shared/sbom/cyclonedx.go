package sbom

import (
	"bytes"
	"fmt"
	"slices"

	cdx "github.com/CycloneDX/cyclonedx-go"
	"github.com/google/licensecheck"
	"github.com/google/uuid"
)

// Name is the name of the bill's file in a release.
const Name = "sbom.cdx.json"

// CycloneDX returns the bill as CycloneDX 1.6 in JSON. It has no time in it, so the same files give the same bytes.
func (b *Bill) CycloneDX(version string) ([]byte, error) {
	if err := b.check(); err != nil {
		return nil, err
	}
	const coven = "coven"
	d := document{identified: map[string][]string{}}
	var components []cdx.Component
	for _, c := range b.sortedComponents() {
		components = append(components, d.component(c))
	}
	components = append(components, d.files(coven, "", b.files, nil)...)

	bom := cdx.NewBOM()
	bom.Metadata = &cdx.Metadata{Component: &cdx.Component{BOMRef: coven, Type: cdx.ComponentTypeApplication, Name: coven, Version: version}}
	bom.Components, bom.Dependencies = &components, &d.dependencies
	// The serial number must differ between bills, so it is made from the rest.
	content, err := encode(bom)
	if err != nil {
		return nil, err
	}
	bom.SerialNumber = uuid.NewSHA1(uuid.NameSpaceOID, content).URN()
	return encode(bom)
}

func encode(bom *cdx.BOM) ([]byte, error) {
	var out bytes.Buffer
	if err := cdx.NewBOMEncoder(&out, cdx.BOMFileFormatJSON).SetPretty(true).SetEscapeHTML(false).EncodeVersion(bom, cdx.SpecVersion1_6); err != nil {
		return nil, fmt.Errorf("cannot write the bill: %w", err)
	}
	return out.Bytes(), nil
}

// document holds what is gathered while the components are converted.
type document struct {
	dependencies []cdx.Dependency
	// identified has the licences in each text that has been scanned.
	identified map[string][]string
}

func hashes(sha256 string) *[]cdx.Hash {
	if sha256 == "" {
		return nil
	}
	return &[]cdx.Hash{{Algorithm: cdx.HashAlgoSHA256, Value: sha256}}
}

// files converts the files in holder, and notes that holder depends on them and on madeOf. A file's reference is its
// path after those of the files that hold it, joined by "!".
func (d *document) files(holder, prefix string, files []file, madeOf []string) (components []cdx.Component) {
	dependsOn := slices.Compact(slices.Sorted(slices.Values(madeOf)))
	for _, f := range files {
		c := cdx.Component{BOMRef: prefix + f.path, Type: cdx.ComponentTypeFile, Name: f.path, Hashes: hashes(f.sha256)}
		if f.image != "" {
			c.Type, c.Description = cdx.ComponentTypeContainer, f.image
		}
		if inside := d.files(c.BOMRef, c.BOMRef+"!", f.inside, f.madeOf); inside != nil {
			c.Components = &inside
		}
		components, dependsOn = append(components, c), append(dependsOn, c.BOMRef)
	}
	dependency := cdx.Dependency{Ref: holder}
	if len(dependsOn) > 0 {
		dependency.Dependencies = &dependsOn
	}
	d.dependencies = append(d.dependencies, dependency)
	return components
}

func (d *document) component(c *component) cdx.Component {
	converted := cdx.Component{BOMRef: c.purl, Type: cdx.ComponentTypeLibrary, Name: c.name, Version: c.version, PackageURL: c.purl, Hashes: hashes(c.sha256)}
	if c.sourceURL != "" {
		converted.ExternalReferences = &[]cdx.ExternalReference{{Type: cdx.ERTypeSourceDistribution, URL: c.sourceURL, Comment: c.source}}
	}
	licences, evidence := d.licences(c.texts, false), d.licences(c.texts, true)
	if c.declared != nil {
		licences, evidence = nil, append(licences, evidence...)
		for _, name := range c.declared {
			licences = append(licences, cdx.LicenseChoice{License: &cdx.License{Name: name, Acknowledgement: cdx.LicenseAcknowledgementDeclared}})
		}
	}
	if licences == nil {
		licences = cdx.Licenses{{License: &cdx.License{Name: "See " + LicencesName}}}
	}
	if converted.Licenses = &licences; evidence != nil {
		converted.Evidence = &cdx.Evidence{Licenses: &evidence}
	}
	return converted
}

// notSPDX lists the names that licensecheck gives to licences that have no SPDX identifier.
var notSPDX = []string{
	"Aladdin-9", "Anti996", "BSD-1-Clause-Clear", "BSD-3-Clause-NoTrademark", "CC-BY-NC-SA-3.0-US", "CommonsClause",
	"GPL-2.0-or-3.0", "GooglePatentClause", "GooglePatentsFile", "MIT-NoAd", "Prosperity-3.0.0",
}

// licences identifies the licences in those texts that are nested, or in those that are not.
func (d *document) licences(texts []text, nested bool) (licences cdx.Licenses) {
	var names []string
	for _, t := range texts {
		if t.nested == nested {
			names = append(names, d.identify(t.content)...)
		}
	}
	for _, name := range slices.Compact(slices.Sorted(slices.Values(names))) {
		licence := cdx.License{ID: name}
		if slices.Contains(notSPDX, name) {
			licence = cdx.License{Name: name}
		}
		licences = append(licences, cdx.LicenseChoice{License: &licence})
	}
	return licences
}

func (d *document) identify(content string) []string {
	names, known := d.identified[content]
	if !known {
		for _, match := range licensecheck.Scan([]byte(content)).Match {
			names = append(names, match.ID)
		}
		d.identified[content] = names
	}
	return names
}
