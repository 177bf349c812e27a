package main

import (
	"errors"
	"flag"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
)

// localVolume makes or deletes a volume's folder. The local-path provisioner chooses the
// flags, and passes no command name.
func localVolume(args []string) error {
	flags := flag.NewFlagSet("local volume", flag.ContinueOnError)
	dir, action := flags.String("p", "", ""), flags.String("a", "", "")
	// The size and the volume's mode make no difference to a folder.
	flags.String("s", "", "")
	flags.String("m", "", "")
	if err := parse(flags, args, 0, 0); err != nil {
		return err
	}
	if !filepath.IsAbs(*dir) || filepath.Clean(*dir) != *dir || filepath.Dir(*dir) == "/" {
		return fmt.Errorf("%q is not the folder of a volume\n%w", *dir, errUsage)
	}
	switch *action {
	case "create":
		return createVolume(*dir)
	case "delete":
		return os.RemoveAll(*dir)
	}
	return fmt.Errorf("unknown action %q\n%w", *action, errUsage)
}

// createVolume makes a folder that a pod can write as any user. The pod reaches it by a mount,
// so the parent can be closed to the host's users.
func createVolume(dir string) error {
	if err := makePrivate(filepath.Dir(dir)); err != nil {
		return err
	}
	// The provisioner repeats a call whose end it has missed.
	if err := os.Mkdir(dir, 0o777); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	// The umask has narrowed the mode.
	return os.Chmod(dir, 0o777)
}

// makePrivate closes the folder of the volumes to all but its owner. It refuses a folder
// that has other uses, such as /srv, since closing that would break them.
func makePrivate(parent string) error {
	info, err := os.Stat(parent)
	if err != nil || info.Mode().Perm()&0o077 == 0 {
		return err
	}
	entries, err := os.ReadDir(parent)
	if err != nil {
		return err
	}
	for _, e := range entries {
		if !strings.HasPrefix(e.Name(), "pvc-") && e.Name() != "lost+found" {
			return fmt.Errorf("cannot keep volumes in %s: other users can read it, and it also holds %s; move that away, or set the folder's mode to 700", parent, e.Name())
		}
	}
	return os.Chmod(parent, 0o700)
}
