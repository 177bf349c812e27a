// Package linker finds the shared libraries that a program needs, so that it can be copied and run elsewhere.
// It reads ELF headers and runs nothing, so it also works for another architecture's programs.
package linker

import (
	"debug/elf"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"coven/shared/host"
)

// Libraries lists what the programs load, directly or not, with the dynamic loader first. Static programs load
// nothing. All paths are as seen from inside root, which is "/" for this machine.
func Libraries(root string, programs ...string) ([]string, error) {
	var libraries []string
	system := systemDirs(root)
	// The queue grows as libraries are found.
	for queue := slices.Clone(programs); len(queue) > 0; queue = queue[1:] {
		o, err := readObject(root, queue[0])
		if err != nil {
			return nil, err
		}
		if o.loader != "" && libraries == nil {
			libraries = []string{o.loader}
		}
		for _, name := range o.needed {
			if slices.ContainsFunc(libraries, func(known string) bool { return path.Base(known) == name }) {
				continue
			}
			library, found := search(root, slices.Concat(o.runPath, system), name, o.machine)
			if !found {
				return nil, fmt.Errorf("%s needs the library %s, which is missing", queue[0], name)
			}
			libraries, queue = append(libraries, library), append(queue, library)
		}
	}
	return libraries, nil
}

// object is what the headers of a program or library say about loading it.
type object struct {
	machine         elf.Machine
	loader          string
	needed, runPath []string
}

func readObject(root, name string) (object, error) {
	file, err := elf.Open(filepath.Join(root, name))
	if err != nil {
		return object{}, err
	}
	defer file.Close()
	o := object{machine: file.Machine}
	for _, segment := range file.Progs {
		if segment.Type == elf.PT_INTERP {
			loader, err := io.ReadAll(segment.Open())
			if err != nil {
				return o, err
			}
			o.loader = strings.TrimRight(string(loader), "\x00")
		}
	}
	origin := strings.NewReplacer("$ORIGIN", path.Dir(name), "${ORIGIN}", path.Dir(name))
	for _, tag := range []elf.DynTag{elf.DT_RUNPATH, elf.DT_RPATH} {
		// A damaged dynamic section also fails ImportedLibraries.
		lists, _ := file.DynString(tag)
		o.runPath = append(o.runPath, filepath.SplitList(origin.Replace(strings.Join(lists, ":")))...)
	}
	o.needed, err = file.ImportedLibraries()
	return o, err
}

// systemDirs lists the folders that the dynamic loader searches, in its order.
func systemDirs(root string) (dirs []string) {
	files, _ := fs.Glob(os.DirFS(root), "etc/ld.so.conf.d/*.conf") // The pattern is valid.
	for _, file := range append(files, "etc/ld.so.conf") {
		for line := range strings.Lines(string(host.Content(filepath.Join(root, file)))) {
			if dir, _, _ := strings.Cut(strings.TrimSpace(line), "#"); path.IsAbs(dir) {
				dirs = append(dirs, strings.TrimSpace(dir))
			}
		}
	}
	return append(dirs, "/lib64", "/usr/lib64", "/lib", "/usr/lib")
}

// search skips a library of another architecture, as the dynamic loader does.
func search(root string, dirs []string, name string, machine elf.Machine) (string, bool) {
	for _, dir := range dirs {
		if o, err := readObject(root, path.Join(dir, name)); err == nil && o.machine == machine {
			return path.Join(dir, name), true
		}
	}
	return "", false
}
