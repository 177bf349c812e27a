package vm

import (
	"cmp"
	"fmt"
	"net/netip"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"

	"golang.org/x/crypto/ssh"

	"coven/cli/coven-provider-qemu/internal/image"
	"coven/cli/provider"
	"coven/cli/provider/plugin"
)

// The files in a VM's folder. QEMU runs there and gets relative paths, which
// keeps the commas of the model's folder out of its options.
const (
	recordFile  = "machine.json"
	diskFile    = "disk.qcow2"
	seedFile    = "seed.tar"
	consoleFile = "console.log"
	logFile     = "qemu.log"
	pidFile     = "qemu.pid"
	powerFile   = "power"
)

const (
	defaultCores   = 2
	defaultMemMiB  = 2048
	defaultDiskMiB = 16 << 10
	minMemMiB      = 512
)

var idPattern = regexp.MustCompile(`^[a-zA-Z0-9][a-zA-Z0-9_.-]{0,63}$`)

// machine is the record of one VM. It never changes.
type machine struct {
	ID      string `json:"id"`
	Cores   uint64 `json:"cores"`
	MemMiB  uint64 `json:"memMiB"`
	DiskMiB uint64 `json:"diskMiB"`
	// Image names a folder among the model's images.
	Image   string `json:"image"`
	Offline bool   `json:"offline,omitempty"`
	// Bridge, Address and MTU are those of the second link. With no bridge it is
	// on the model's own network.
	Bridge  string       `json:"bridge,omitempty"`
	Address netip.Prefix `json:"address"`
	MTU     int          `json:"mtu"`
	SSHPort uint16       `json:"sshPort"`
	HostKey string       `json:"hostKey"`
}

func checkID(id string) error {
	if !idPattern.MatchString(id) {
		return fmt.Errorf("%q is not a machine's ID: use up to 64 letters, digits, dots and hyphens", id)
	}
	return nil
}

// size checks an order, and begins the record of a VM that meets it.
func size(order plugin.Order) (machine, error) {
	if err := cmp.Or(checkID(order.ID), provider.CheckHostname(order.Hostname)); err != nil {
		return machine{}, err
	}
	key := strings.TrimSpace(order.AuthorizedKey)
	if _, _, _, _, err := ssh.ParseAuthorizedKey([]byte(key)); err != nil || strings.Contains(key, "\n") {
		return machine{}, fmt.Errorf("the authorizedKey of machine %s is not one line of an authorized_keys file", order.ID)
	}
	c := order.Constraints
	if c.Arch != "" && c.Arch != runtime.GOARCH {
		return machine{}, fmt.Errorf("VMs have the host's architecture, %s; remove the constraint arch=%s or use such a host", runtime.GOARCH, c.Arch)
	}
	return machine{
		ID:      order.ID,
		Cores:   cmp.Or(c.Cores, defaultCores),
		MemMiB:  max(cmp.Or(c.MemMiB, defaultMemMiB), minMemMiB),
		DiskMiB: max(cmp.Or(c.RootDiskMiB, defaultDiskMiB), image.DiskMiB),
	}, nil
}

// imageFile is the path of one of the image's files, from the VM's folder.
func (m machine) imageFile(name string) string { return filepath.Join("../../images", m.Image, name) }

func (m machine) public() plugin.Machine {
	return plugin.Machine{
		ID:      m.ID,
		Address: m.Address.Addr(),
		SSH:     plugin.Login{Host: loopback, Port: m.SSHPort, User: image.User, HostKeys: []string{m.HostKey}},
	}
}
