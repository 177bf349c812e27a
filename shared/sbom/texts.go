package sbom

import (
	"bytes"
	"io/fs"
	"path"
	"regexp"
	"slices"
	"strings"
)

var (
	licenceName = regexp.MustCompile(`(?i)(^|[-_.])((un)?licen[cs]es?|copying)($|[-_. ])`)
	noticeName  = regexp.MustCompile(`(?i)^(third.?party.?)?(notices?|patents|copyright)($|[-_.])`)
	// codeEndings are those of files that only deal with licences, such as license.go.
	codeEndings = []string{".go", ".sh", ".bash", ".py", ".js", ".json", ".yaml", ".yml", ".toml", ".proto", ".prototext", ".tmpl", ".tpl", ".svg", ".png", ".html"}
)

// findTexts returns the licences and notices in a tree. Those in subfolders are for code that was copied in from other projects.
func findTexts(tree fs.FS, skipped ...string) (texts []text, err error) {
	err = fs.WalkDir(tree, ".", func(name string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.IsDir() && slices.Contains(skipped, name):
			return fs.SkipDir
		case !entry.Type().IsRegular() || slices.Contains(codeEndings, path.Ext(name)):
			return nil
		case !licenceName.MatchString(entry.Name()) && !noticeName.MatchString(entry.Name()) && !inLicencesFolder(name):
			return nil
		}
		content, err := fs.ReadFile(tree, name)
		if !bytes.HasPrefix(content, []byte("#!")) {
			texts = append(texts, text{name: name, content: string(content), nested: path.Dir(name) != "."})
		}
		return err
	})
	return texts, err
}

// inLicencesFolder reports whether a file is one like LICENSES/MIT.txt.
func inLicencesFolder(name string) bool {
	return strings.EqualFold(path.Base(path.Dir(name)), "licenses") && path.Ext(name) == ".txt"
}

// hasLicence reports whether the texts have a licence for the whole component.
func hasLicence(texts []text) bool {
	return slices.ContainsFunc(texts, func(t text) bool {
		return !t.nested && licenceName.MatchString(t.name) && strings.TrimSpace(t.content) != ""
	})
}
