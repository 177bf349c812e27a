// Package tool is what the provider needs of its host: programs and locks.
package tool

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/gofrs/flock"
)

// Poll is how often to look at what the kernel gives no notice of.
const Poll = 20 * time.Millisecond

// Program is one of the host's, with the Debian package that holds it.
type Program struct{ Name, Package string }

// The programs.
var (
	QEMU = map[string]Program{
		"amd64": {"qemu-system-x86_64", "qemu-system-x86"},
		"arm64": {"qemu-system-aarch64", "qemu-system-arm"},
	}[runtime.GOARCH]
	Img        = Program{"qemu-img", "qemu-utils"}
	Mmdebstrap = Program{"mmdebstrap", "mmdebstrap"}
	Mkfs       = Program{"/sbin/mkfs.ext4", "e2fsprogs"}
)

// Need fails, with the command that installs them, if any programs are missing.
func Need(programs ...Program) error {
	var names, packages []string
	for _, p := range programs {
		if _, err := exec.LookPath(p.Name); err != nil {
			names, packages = append(names, p.Name), append(packages, p.Package)
		}
	}
	if len(names) == 0 {
		return nil
	}
	slices.Sort(packages)
	return fmt.Errorf("this host lacks %s; run: sudo apt-get install -y --no-install-recommends %s", strings.Join(names, ", "), strings.Join(packages, " "))
}

// Lock takes something that exists for the caller alone. Locking folders leaves
// no files to clean up.
func Lock(ctx context.Context, path string) (unlock func(), err error) {
	lock := flock.New(path, flock.SetFlag(os.O_RDONLY))
	if _, err := lock.TryLockContext(ctx, Poll); err != nil {
		return nil, fmt.Errorf("cannot lock %s: %w", path, err)
	}
	return func() { _ = lock.Close() }, nil
}
