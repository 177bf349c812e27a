package sandbox

import (
	"fmt"
	"path/filepath"

	"coven/cli/provider/local"
	"coven/shared/debian"
	"coven/shared/host"
)

// MachineImage returns the path of the local machines' image in the cache. Tests have no network to build it with.
func MachineImage(cache string) (string, error) {
	d, err := debian.Host()
	if err != nil {
		return "", err
	}
	path, err := filepath.Abs(filepath.Join(cache, "machine-images", local.Variant{}.Name(d)+".tar"))
	if err == nil && !host.Exists(path) {
		err = fmt.Errorf(`cannot find the machine image: %s is missing; "make up" or "coven deploy" builds it`, path)
	}
	return path, err
}
