// Package source reads Coven's own code with its types, for the tests that hold it to a rule.
package source

import (
	"fmt"
	"go/ast"
	"go/importer"
	"go/parser"
	"go/token"
	"go/types"
	"io"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
)

// Top is the root of the checkout that holds the working folder.
func Top() string {
	dir, _ := os.Getwd()
	for ; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "go.mod")); err == nil {
			break
		}
	}
	return dir
}

// Go prepares a go command with the flags of this test, for which Go's cache has all the libraries.
func Go(verb string, args ...string) *exec.Cmd {
	flags := []string{verb, "-buildvcs=false"}
	env := os.Environ()
	info, _ := debug.ReadBuildInfo()
	for _, s := range info.Settings {
		switch s.Key {
		case "-tags", "-gcflags", "-trimpath", "-race":
			flags = append(flags, s.Key+"="+s.Value)
		case "CGO_ENABLED":
			env = append(env, s.Key+"="+s.Value)
		}
	}
	cmd := exec.Command("go", append(flags, args...)...)
	cmd.Dir, cmd.Env = Top(), env
	return cmd
}

// Files has the text of the files whose names match, by their paths from Top.
func Files(match func(name string) bool) (map[string]string, error) {
	files, top := map[string]string{}, os.DirFS(Top())
	return files, fs.WalkDir(top, ".", func(name string, d fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case d.IsDir() && name != "." && (d.Name()[0] == '.' || d.Name() == "testdata" || name == "dist" || name == "bin"):
			return fs.SkipDir
		case d.IsDir() || !match(name):
			return nil
		}
		data, err := fs.ReadFile(top, name)
		files[name] = string(data)
		return err
	})
}

// Code is the product: all Go files but the tests, whatever their build tags.
type Code struct {
	*types.Info
	Files []*ast.File

	set       *token.FileSet
	libraries types.Importer
	parsed    map[string][]*ast.File
	checked   map[string]*types.Package
}

var exports = sync.OnceValues(func() (map[string]string, error) {
	libraries, err := Go("list", "-deps", "-f", "{{if not (and .Module .Module.Main)}}{{.ImportPath}}{{end}}", "./...").Output()
	if err != nil {
		return nil, err
	}
	out, err := Go("list", append([]string{"-export", "-f", "{{.ImportPath}} {{.Export}}"}, strings.Fields(string(libraries))...)...).Output()
	files := map[string]string{}
	for line := range strings.Lines(string(out)) {
		name, file, _ := strings.Cut(strings.TrimSpace(line), " ")
		files[name] = file
	}
	return files, err
})

// Load reads the product, as if the added files were in it.
func Load(added map[string]string) (*Code, error) {
	compiled, err := exports()
	if err != nil {
		return nil, fmt.Errorf("cannot list the packages: %w", err)
	}
	texts, err := Files(func(name string) bool {
		return path.Ext(name) == ".go" && !strings.HasSuffix(name, "_test.go") && !strings.HasPrefix(name, "test/")
	})
	if err != nil {
		return nil, err
	}
	maps.Copy(texts, added)
	c := &Code{set: token.NewFileSet(), parsed: map[string][]*ast.File{}, checked: map[string]*types.Package{}, Info: &types.Info{
		Types: map[ast.Expr]types.TypeAndValue{}, Uses: map[*ast.Ident]types.Object{}, Defs: map[*ast.Ident]types.Object{}, Instances: map[*ast.Ident]types.Instance{},
	}}
	c.libraries = importer.ForCompiler(c.set, "gc", func(name string) (io.ReadCloser, error) { return os.Open(compiled[name]) })
	for _, name := range slices.Sorted(maps.Keys(texts)) {
		f, err := parser.ParseFile(c.set, name, texts[name], parser.SkipObjectResolution)
		if err != nil {
			return nil, err
		}
		pkg := "coven/" + path.Dir(name)
		c.Files, c.parsed[pkg] = append(c.Files, f), append(c.parsed[pkg], f)
	}
	for pkg := range c.parsed {
		if _, err := c.Import(pkg); err != nil {
			return nil, err
		}
	}
	return c, nil
}

// Import makes Code a types.Importer.
func (c *Code) Import(name string) (*types.Package, error) {
	if c.parsed[name] == nil {
		return c.libraries.Import(name)
	}
	if c.checked[name] == nil {
		// Ceph's libraries need cgo and have no types here. Other faults are the compiler's to find.
		config := types.Config{Importer: c, Error: func(error) {}}
		c.checked[name], _ = config.Check(name, c.set, c.parsed[name], c.Info)
	}
	return c.checked[name], nil
}

// Where is the file and line of a node.
func (c *Code) Where(n ast.Node) (file string, line int) {
	p := c.set.Position(n.Pos())
	return p.Filename, p.Line
}
