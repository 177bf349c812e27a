package security

import (
	"fmt"
	"io/fs"
	"slices"

	"coven/shared/inspect"
)

// namedFiles is up to how many sound files are listed one by one.
const namedFiles = 4

// private wants files to belong to root, with no rights for anyone else.
func private(uses ...inspect.Use) func(Node) []finding {
	return filesAre(uses, "are root's alone", func(f inspect.File) bool { return f.UID == 0 && f.Mode&0o077 == 0 })
}

// rootWrites allows a folder with the sticky bit, in which others cannot replace root's files.
func rootWrites(uses ...inspect.Use) func(Node) []finding {
	return filesAre(uses, "can be changed only by root", func(f inspect.File) bool {
		othersWrite := f.Mode&0o002 != 0 || f.Mode&0o020 != 0 && f.GID != 0
		return f.UID == 0 && (!othersWrite || f.Mode.IsDir() && f.Mode&fs.ModeSticky != 0)
	})
}

func filesAre(uses []inspect.Use, summary string, sound func(inspect.File) bool) func(Node) []finding {
	return func(n Node) []finding {
		var faults, fine []finding
		for _, f := range n.Files {
			text := fmt.Sprintf("%s has mode %04o and owner %d:%d", f.Path, f.Mode.Perm(), f.UID, f.GID)
			switch {
			case !slices.Contains(uses, f.Use):
			case sound(f):
				fine = append(fine, finding{true, text})
			default:
				faults = append(faults, finding{false, text})
			}
		}
		if len(fine) > namedFiles {
			fine = one(good("%d files and folders %s", len(fine), summary))
		}
		return orElse(append(faults, fine...), bad("no such file was found"))
	}
}
