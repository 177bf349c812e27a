package sbom

import (
	"errors"
	"fmt"
	"net/url"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/package-url/packageurl-go"

	"coven/shared/debian"
)

// commonLicence matches the path by which a copyright file refers to a licence that it does not quote.
var commonLicence = regexp.MustCompile(`/usr/share/common-licenses/[\w.+-]*\w`)

func (b *Bill) addPackage(d debian.Distribution, p debian.Package) string {
	var sources []string
	for _, s := range p.Sources {
		sources = append(sources, s.Name+"="+s.Version)
	}
	source := p.Sources[0]
	archive := "https://snapshot.debian.org/package/"
	if d.ID == "ubuntu" {
		archive = "https://launchpad.net/ubuntu/+source/"
	}
	// Scanners look a package's vulnerabilities up by its source, which they take from "upstream".
	qualifiers := packageurl.QualifiersFromMap(map[string]string{"arch": p.Arch, "distro": d.Codename, "upstream": source.Name + "@" + source.Version})
	c := component{
		name: p.Name, version: p.Version, purl: packageurl.NewPackageURL(packageurl.TypeDebian, d.ID, p.Name, p.Version, qualifiers, "").ToString(),
		sourceURL: archive + source.Name + "/" + url.QueryEscape(source.Version) + "/",
	}
	c.source = fmt.Sprintf("apt-get source %s, or %s", strings.Join(sources, " "), c.sourceURL)
	c.declared = declaredLicences(p.Copyright)
	return b.add(c, func() ([]text, error) { return packageTexts(p) })
}

var licenceField = regexp.MustCompile(`(?m)^License:[ \t]*(\S.*?)[ \t]*$`)

// declaredLicences returns the names in a copyright file, if that is in Debian's machine-readable format.
func declaredLicences(copyright string) (names []string) {
	if !strings.HasPrefix(copyright, "Format:") {
		return nil
	}
	for _, match := range licenceField.FindAllStringSubmatch(copyright, -1) {
		names = append(names, match[1])
	}
	return slices.Compact(slices.Sorted(slices.Values(names)))
}

// packageTexts returns a package's copyright file, and the licences that it refers to.
func packageTexts(p debian.Package) ([]text, error) {
	if strings.TrimSpace(p.Copyright) == "" {
		return nil, errors.New("it had no copyright file when it was built in; reinstall it with its files in /usr/share/doc")
	}
	texts := []text{{name: "copyright", content: p.Copyright}}
	for _, name := range slices.Compact(slices.Sorted(slices.Values(commonLicence.FindAllString(p.Copyright, -1)))) {
		content, err := os.ReadFile(name)
		if err != nil {
			return nil, fmt.Errorf("its copyright file refers to a licence that this host lacks: %w; reinstall base-files", err)
		}
		texts = append(texts, text{name: path.Base(name), content: string(content)})
	}
	return texts, nil
}
