package build

import (
	"embed"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/mod/modfile"
)

var (
	//go:embed pins/*.mod pins/*.sum
	pinFiles embed.FS
	//go:embed pins/coredns.go.txt
	corednsMain []byte
	//go:embed pins/etcdctl.go.txt
	etcdctlMain []byte
	//go:embed programs
	ownPrograms embed.FS
)

// pinSet names a go.mod and its go.sum in pins/. They are NAME.mod and NAME.sum
// there, because embedding skips a folder that holds a go.mod.
type pinSet string

const (
	upstreamPins pinSet = "upstream"
	runcPins     pinSet = "runc"
)

// read returns the set's module, which still lacks its flags, and its versions.
func (s pinSet) read() (*module, pins, error) {
	m := &module{Name: string(s)}
	for _, ext := range []string{".mod", ".sum"} {
		data, err := pinFiles.ReadFile("pins/" + m.Name + ext)
		if err != nil {
			return nil, pins{}, fmt.Errorf("cannot read the pins: %w", err)
		}
		m.Files = append(m.Files, source{"go" + ext, data})
	}
	p, err := parsePins(m.Files[0].Data)
	return m, p, err
}

// source is one file of a module that is written out for the go command.
type source struct {
	Path string
	Data []byte
}

// pins is what a go.mod file fixes.
type pins struct {
	// goVersion is the oldest Go that builds the module, as "go1.26.8".
	goVersion string
	// versions maps a module's path to its version, after replacements.
	versions map[string]string
}

func parsePins(goMod []byte) (pins, error) {
	file, err := modfile.Parse("go.mod", goMod, nil)
	if err != nil {
		return pins{}, fmt.Errorf("cannot read the pins: %w", err)
	}
	p := pins{versions: make(map[string]string)}
	if file.Go != nil {
		p.goVersion = "go" + file.Go.Version
	}
	for _, r := range file.Require {
		p.versions[r.Mod.Path] = r.Mod.Version
	}
	for _, r := range file.Replace {
		p.versions[r.Old.Path] = r.New.Version
	}
	return p, nil
}

// ownSources returns the files of programs/NAME without its tests, so that
// editing a test changes no payload.
func ownSources(name string) ([]source, error) {
	var sources []source
	err := fs.WalkDir(ownPrograms, "programs/"+name, func(path string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.IsDir() && entry.Name() == "testdata":
			return fs.SkipDir
		case entry.IsDir() || strings.HasSuffix(path, "_test.go"):
			return nil
		}
		data, err := ownPrograms.ReadFile(path)
		sources = append(sources, source{strings.TrimPrefix(path, "programs/"), data})
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("cannot read the embedded source of %s: %w", name, err)
	}
	return sources, nil
}

func writeSources(dir string, sources []source) error {
	for _, s := range sources {
		path := filepath.Join(dir, filepath.FromSlash(s.Path))
		if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
			return err
		}
		if err := os.WriteFile(path, s.Data, 0o644); err != nil {
			return err
		}
	}
	return nil
}
