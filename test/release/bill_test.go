//go:build cluster

package release

import (
	"cmp"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"runtime/debug"
	"slices"
	"strings"
	"testing"

	"github.com/package-url/packageurl-go"
	"github.com/santhosh-tekuri/jsonschema/v6"
	"golang.org/x/mod/module"

	"coven/shared/payload"
	h "coven/test/harness"
)

// listed is a component of a CycloneDX document.
type listed struct {
	Ref                       string `json:"bom-ref"`
	Type, Name, Version, Purl string
	Hashes                    []struct{ Content string }
	Licenses                  []struct{ License struct{ ID, Name string } }
	Components                []listed
}

func (l listed) sha256() string {
	if len(l.Hashes) == 0 {
		return ""
	}
	return l.Hashes[0].Content
}

// bill has a document's files and libraries by their references, and the libraries that each file is made of.
type bill struct {
	files, libraries map[string]listed
	madeOf           map[string][]listed
}

func parseBill(t *testing.T, text string) bill {
	t.Helper()
	var document struct {
		Components   []listed
		Dependencies []struct {
			Ref       string
			DependsOn []string
		}
	}
	h.Must(t, json.Unmarshal([]byte(text), &document))
	b := bill{map[string]listed{}, map[string]listed{}, map[string][]listed{}}
	for rest := document.Components; len(rest) > 0; rest = append(rest[1:], rest[0].Components...) {
		if c := rest[0]; c.Type == "library" {
			b.libraries[c.Ref] = c
		} else {
			b.files[c.Ref] = c
		}
	}
	for _, d := range document.Dependencies {
		for _, ref := range d.DependsOn {
			if library, is := b.libraries[ref]; is {
				b.madeOf[d.Ref] = append(b.madeOf[d.Ref], library)
			} else if b.files[ref].Ref == "" {
				t.Errorf("%s depends on %s, which the bill does not list", d.Ref, ref)
			}
		}
	}
	return b
}

// names lists, as "NAME VERSION", the libraries of one type of package URL that a file is made of.
func (b bill) names(file, purlType string) (names []string) {
	for _, l := range b.madeOf[file] {
		if strings.HasPrefix(l.Purl, "pkg:"+purlType+"/") {
			names = append(names, l.Name+" "+l.Version)
		}
	}
	return slices.Sorted(slices.Values(names))
}

func TestBillOfMaterials(t *testing.T) {
	archive := releasedArchive(t)
	stem := strings.TrimSuffix(archive, ".tar.gz")
	packed := "coven-payload-" + strings.TrimPrefix(filepath.Base(stem), "coven-") + ".tar.zst"
	found := contents{}
	readCompressedTar(t, archive, func(name string, content []byte) {
		found.add(t, strings.TrimPrefix(name, filepath.Base(stem)+"/"), content)
	})
	readCompressedTar(t, filepath.Join(filepath.Dir(archive), packed), func(name string, content []byte) { found.add(t, packed+"!"+name, content) })
	sum, _, err := payload.Checksum(filepath.Join(filepath.Dir(archive), packed))
	h.Must(t, err)
	found[packed] = shipped{sha256: sum}

	// take returns a file that is both in the archive and beside it. The bill does not list these two.
	take := func(name, ending string) string {
		beside, err := os.ReadFile(stem + ending)
		h.Must(t, err)
		if found["share/doc/coven/"+name].text != string(beside) {
			t.Errorf("the archive's %s is not the one beside it", name)
		}
		delete(found, "share/doc/coven/"+name)
		return string(beside)
	}
	document, licences := take("sbom.cdx.json", ".cdx.json"), parseLicences(take("licenses.txt", ".licenses.txt"))
	b := parseBill(t, document)
	t.Logf("the release has %d files, and the bill %d libraries", len(found), len(b.libraries))

	t.Run("schema", func(t *testing.T) { checkSchema(t, document) })
	t.Run("files", func(t *testing.T) { checkFiles(t, b, found) })
	t.Run("modules", func(t *testing.T) { checkModules(t, b, found, licences) })
	t.Run("packages", func(t *testing.T) { checkPackages(t, b, found, licences, packed) })
}

// checkSchema uses the copy of the format's JSON schema that comes with CycloneDX's Go library.
func checkSchema(t *testing.T, document string) {
	library := shell{dir: h.Top}.run(t, "go", "list", "-f", "{{.Dir}}", "github.com/CycloneDX/cyclonedx-go")
	const site = "http://cyclonedx.org/schema/"
	compiler := jsonschema.NewCompiler()
	compiler.AssertFormat()
	for name, file := range map[string]string{"bom-1.6.schema.json": "bom-1.6.schema.json", "spdx.schema.json": "spdx.schema.json", "jsf-0.82.schema.json": "jsf-0.82.schemax.json"} {
		schema, err := jsonschema.FileLoader{}.Load("file://" + filepath.Join(library, "schema", file))
		h.Must(t, err)
		h.Must(t, compiler.AddResource(site+name, schema))
	}
	schema, err := compiler.Compile(site + "bom-1.6.schema.json")
	h.Must(t, err)
	value, err := jsonschema.UnmarshalJSON(strings.NewReader(document))
	h.Must(t, err)
	h.Must(t, schema.Validate(value))
}

// ownFiles matches the files that have nobody else's work in them, and those that only hold other files.
var ownFiles = regexp.MustCompile(`^share/.*(\.md|\.yaml|\.charm|!version|!licenses\.txt)$|\.zst(!manifest\.json|![^!]*\.tar)?$|` +
	`\.tar!(etc/(passwd|group|protocols|nsswitch\.conf|nginx/nginx\.conf)|uploads/\.keep)$`)

func checkFiles(t *testing.T, b bill, found contents) {
	for name, f := range found {
		if got := b.files[name].sha256(); got != f.sha256 {
			t.Errorf("%s has the checksum %s, and the bill says %q", name, f.sha256, got)
		}
		if len(b.madeOf[name]) == 0 && !ownFiles.MatchString(name) {
			t.Errorf("no component accounts for %s", name)
		}
	}
	for name := range b.files {
		if _, has := found[name]; !has {
			t.Errorf("the bill lists %s, which is not shipped", name)
		}
	}
	used := map[string]bool{}
	for _, l := range slices.Concat(slices.Collect(maps.Values(b.madeOf))...) {
		used[l.Ref] = true
	}
	for ref, l := range b.libraries {
		if _, err := packageurl.FromString(l.Purl); err != nil || !used[ref] || l.Version == "" || len(l.Licenses) == 0 {
			t.Errorf("%s is in no file, or lacks its package URL, version or licence: %+v (%v)", ref, l, err)
		}
	}
}

// licenceFile has the texts of each component in a file of licences, by "NAME VERSION".
type licenceFile map[string][]string

func parseLicences(text string) licenceFile {
	parts := regexp.MustCompile(`\n={30} Text \d+ ={30}\n\n`).Split(text, -1)
	file := licenceFile{}
	for entry := range strings.SplitSeq(parts[0], "\n\n") {
		name, details, _ := strings.Cut(entry, "\n")
		for line := range strings.Lines(details) {
			var number int
			if _, err := fmt.Sscanf(line, " Text %d:", &number); err == nil && number < len(parts) {
				file[name] = append(file[name], strings.TrimSuffix(parts[number], "\n"))
			}
		}
	}
	return file
}

// linked returns the modules of others that are in a program, by "PATH VERSION".
func linked(program *debug.BuildInfo) map[string]*debug.Module {
	modules := map[string]*debug.Module{}
	for _, m := range append([]*debug.Module{&program.Main}, program.Deps...) {
		if m = cmp.Or(m.Replace, m); m.Sum != "" {
			modules[m.Path+" "+m.Version] = m
		}
	}
	return modules
}

func checkModules(t *testing.T, b bill, found contents, licences licenceFile) {
	all := map[string]*debug.Module{}
	for name, f := range found {
		if f.program == nil {
			continue
		}
		modules := linked(f.program)
		maps.Copy(all, modules)
		want := slices.Sorted(slices.Values(append(slices.Collect(maps.Keys(modules)), "stdlib "+f.program.GoVersion)))
		if got := b.names(name, "golang"); !slices.Equal(got, want) {
			t.Errorf("%s holds %q, and the bill says %q", name, want, got)
		}
		if charm, _, inCharm := strings.Cut(name, ".charm!"); inCharm {
			own := parseLicences(found[charm+".charm!licenses.txt"].text)
			for _, component := range append(want, b.names(name, "deb")...) {
				if len(own[component]) == 0 || !slices.Equal(own[component], licences[component]) {
					t.Errorf("%s is in %s, and its licence is not in that charm", component, name)
				}
			}
		}
	}

	host := shell{dir: h.Top}
	moduleCache, goRoot := host.run(t, "go", "env", "GOMODCACHE"), host.run(t, "go", "env", "GOROOT")
	for _, l := range b.libraries {
		component, folder := l.Name+" "+l.Version, goRoot
		if len(licences[component]) == 0 {
			t.Errorf("%s has no licence text", component)
		}
		if !strings.HasPrefix(l.Purl, "pkg:golang/") {
			continue
		}
		if m := all[component]; m != nil {
			sum, err := base64.StdEncoding.DecodeString(strings.TrimPrefix(m.Sum, "h1:"))
			h.Must(t, err)
			h.Equal(t, "the checksum of "+component, l.sha256(), fmt.Sprintf("%x", sum))
		}
		if l.Name != "stdlib" {
			escaped, err := module.EscapePath(l.Name)
			h.Must(t, err)
			folder = filepath.Join(moduleCache, escaped+"@"+l.Version)
		}
		checkQuoted(t, folder, licences[component])
	}
}

// checkQuoted checks that the texts have each licence and notice at the top of a module's folder.
func checkQuoted(t *testing.T, folder string, texts []string) {
	entries, err := os.ReadDir(folder)
	h.Must(t, err)
	for _, entry := range entries {
		isText := func(start string) bool { return strings.HasPrefix(entry.Name(), start) }
		if entry.IsDir() || !slices.ContainsFunc([]string{"LICEN", "COPYING", "NOTICE", "PATENTS"}, isText) {
			continue
		}
		text, err := os.ReadFile(filepath.Join(folder, entry.Name()))
		h.Must(t, err)
		if !slices.Contains(texts, string(text)) {
			t.Errorf("the release does not quote %s of %s", entry.Name(), folder)
		}
	}
}

func checkPackages(t *testing.T, b bill, found contents, licences licenceFile, packed string) {
	for name, f := range found {
		packages := b.names(name, "deb")
		usesC := f.elf && (f.program == nil || slices.Contains(f.program.Settings, debug.BuildSetting{Key: "CGO_ENABLED", Value: "1"}))
		if usesC && len(packages) == 0 {
			t.Errorf("%s has C in it, and the bill names no package for it", name)
		}
		if _, rest, isDoc := strings.Cut(name, "!usr/share/doc/"); isDoc {
			owner, _, _ := strings.Cut(rest, "/")
			if len(packages) != 1 || !strings.HasPrefix(packages[0], owner+" ") || !slices.Contains(licences[packages[0]], f.text) {
				t.Errorf("the bill takes %s for a file of %q, or the release does not quote it", name, packages)
			}
		}
	}
	// kube-proxy's image is made anew whenever the host's nft changes.
	nftables := shell{}.run(t, "dpkg-query", "--show", "--showformat", "${Package} ${Version}", "nftables")
	h.Equal(t, "the package of nft", strings.Join(b.names(packed+"!images/kube-proxy.tar!usr/sbin/nft", "deb"), ", "), nftables)
	h.Contains(t, strings.Join(licences[nftables], ""), "GNU GENERAL PUBLIC LICENSE")
	h.Contains(t, strings.Join(b.names(packed+"!bin/runc", "deb"), ", "), "libc6-dev ", "libseccomp-dev ")
}
