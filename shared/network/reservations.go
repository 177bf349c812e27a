package network

import (
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/containernetworking/cni/libcni"
	"github.com/containernetworking/cni/pkg/utils"
	"golang.org/x/sys/unix"
)

// reservation is an address that host-local has given out: a file named for the
// address, which holds a sandbox's ID and the name of its interface.
type reservation struct {
	address netip.Addr
	path    string
	written time.Time
	// sandbox and ifName are empty when a crash has lost the file's content.
	sandbox, ifName string
}

func (p paths) reservationDir() string { return filepath.Join(p.ipamDir(), networkName) }

func (p paths) reservations() ([]reservation, error) {
	files, err := os.ReadDir(p.reservationDir())
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("cannot list the pod addresses in use: %w", err)
	}
	var reservations []reservation
	for _, file := range files {
		address, err := netip.ParseAddr(file.Name())
		if err != nil {
			continue
		}
		r, err := readReservation(address, filepath.Join(p.reservationDir(), file.Name()))
		if errors.Is(err, fs.ErrNotExist) {
			continue
		}
		if err != nil {
			return nil, fmt.Errorf("cannot read the reservation of %s: %w", address, err)
		}
		reservations = append(reservations, r)
	}
	return reservations, nil
}

// readReservation reads the file's time after its content. If the address is reassigned in between, the
// reservation looks too new, and so is not freed.
func readReservation(address netip.Addr, path string) (reservation, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return reservation{}, err
	}
	info, err := os.Stat(path)
	if err != nil {
		return reservation{}, err
	}
	r := reservation{address: address, path: path, written: info.ModTime()}
	if f := strings.Fields(string(data)); len(f) == 2 && utils.ValidateContainerID(f[0]) == nil && utils.ValidateInterfaceName(f[1]) == nil {
		r.sandbox, r.ifName = f[0], f[1]
	}
	return r, nil
}

// attachments are the sandboxes that libcni remembers adding to Coven's network.
func (p paths) attachments() ([]*libcni.NetworkAttachment, error) {
	all, err := p.cni().GetCachedAttachments("")
	if err != nil {
		return nil, fmt.Errorf("cannot read the CNI cache: %w", err)
	}
	return slices.DeleteFunc(all, func(a *libcni.NetworkAttachment) bool { return a.Network != networkName }), nil
}

func isNamespace(path string) bool {
	var stat unix.Statfs_t
	return unix.Statfs(path, &stat) == nil && stat.Type == unix.NSFS_MAGIC
}
