package network

import (
	"context"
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
	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
)

// setupTime is how long a sandbox may hold an address before it runs. The kubelet
// gives up on a sandbox after four minutes.
const setupTime = 5 * time.Minute

// PlanGC returns the changes that free pod addresses whose sandbox is gone. live
// lists the IDs of the running sandboxes; it is called only if addresses are in use.
//
// Each leak gets a DEL of its own. The CNI's GC verb is of no use: it frees all
// that is not on a list, and so also the address of a sandbox that starts meanwhile.
func PlanGC(ctx context.Context, conflist []byte, live func(context.Context) ([]string, error)) ([]Change, error) {
	return system.planGC(ctx, conflist, live)
}

func (p paths) planGC(ctx context.Context, conflist []byte, live func(context.Context) ([]string, error)) ([]Change, error) {
	// Reservations are read first, so that none is newer than the list of sandboxes.
	reservations, err := p.reservations()
	if err != nil || len(reservations) == 0 {
		return nil, err
	}
	running, err := live(ctx)
	if err != nil {
		return nil, fmt.Errorf("cannot list the running pod sandboxes: %w", err)
	}
	suspects := slices.DeleteFunc(reservations, func(r reservation) bool { return r.sandbox != "" && slices.Contains(running, r.sandbox) })
	if len(suspects) == 0 {
		return nil, nil
	}

	list, err := parseConflist(conflist)
	if err != nil {
		return nil, err
	}
	attachments, err := p.attachments()
	if err != nil {
		return nil, err
	}
	uptime, err := machineUptime()
	if err != nil {
		return nil, fmt.Errorf("cannot tell when the machine started: %w", err)
	}
	var changes []Change
	for _, r := range suspects {
		call := libcni.RuntimeConf{ContainerID: r.sandbox, IfName: r.ifName}
		e := evidence{age: time.Since(r.written), uptime: uptime}
		for _, a := range attachments {
			if a.ContainerID != r.sandbox || a.IfName != r.ifName {
				continue
			}
			// portmap removes its rules only if it is told the ports again.
			call.Args, call.CapabilityArgs = a.CniArgs, a.CapabilityArgs
			_, err := os.Stat(a.NetNS)
			e.namespaceGone = errors.Is(err, fs.ErrNotExist)
			if isNamespace(a.NetNS) {
				call.NetNS = a.NetNS
			}
		}
		if e.leaked() {
			changes = append(changes, p.release(r, list, call))
		}
	}
	return changes, nil
}

// evidence is what is known of a reservation whose sandbox is not running.
type evidence struct {
	age, uptime   time.Duration
	namespaceGone bool
}

// leaked reports whether the address is certainly not that of a sandbox that is still starting. The runtime makes
// a sandbox's namespace before it asks for an address.
func (e evidence) leaked() bool {
	// A file from the future means that the clock has been set back.
	return e.namespaceGone || e.age > e.uptime || e.age.Abs() > setupTime
}

func (p paths) release(r reservation, list *libcni.NetworkConfigList, call libcni.RuntimeConf) Change {
	if r.sandbox == "" {
		// No DEL matches a reservation without an owner.
		return syscallChange(fmt.Sprintf("free pod address %s, which has no owner", r.address), func() error {
			now, err := readReservation(r.address, r.path)
			if err == nil && now.written.Equal(r.written) {
				err = os.Remove(r.path)
			}
			if errors.Is(err, fs.ErrNotExist) {
				return nil
			}
			return err
		})
	}
	return change(fmt.Sprintf("free pod address %s of the lost sandbox %.12s", r.address, r.sandbox), func(ctx context.Context) error {
		ctx, cancel := context.WithTimeout(ctx, commandTimeout)
		defer cancel()
		return p.cni().DelNetworkList(ctx, list, &call)
	})
}

// machineUptime is the age of the init process. The kernel's own uptime would miss
// the reboot of a machine that is a container.
func machineUptime() (time.Duration, error) {
	// The kernel gives a process's start time in ticks since the boot.
	const tick = 10 * time.Millisecond
	first, err := procfs.NewProc(1)
	if err != nil {
		return 0, err
	}
	stat, err := first.Stat()
	if err != nil {
		return 0, err
	}
	var now unix.Timespec
	if err := unix.ClockGettime(unix.CLOCK_BOOTTIME, &now); err != nil {
		return 0, err
	}
	return time.Duration(now.Nano()) - time.Duration(stat.Starttime)*tick, nil
}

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
