package node

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"coven/shared/agent"
	"coven/shared/agent/phase"
	"coven/shared/catalog"
	"coven/shared/host"
	"coven/shared/network"
	"coven/shared/node/kubeadm"
	"coven/templates/localpath"
)

// Leave lists the phases that hand the machine back as it was.
func Leave(services *agent.Services, driver *VolumeDriver) []phase.Phase {
	steps := []phase.Phase{
		{Name: "services", Run: func(ctx context.Context, p *phase.Pass) error { return stopServices(ctx, p, services) }},
		{Name: "pods", Run: removePods},
		{Name: StoragePhase, Run: driver.leave},
		{Name: "mounts", Run: unmountAll},
		{Name: "network", Run: removeNetwork},
		{Name: "network-policy", Run: func(ctx context.Context, p *phase.Pass) error { return removePolicies(ctx, p, services.Systemd) }},
		{Name: "tools", Run: removeTools},
		{Name: "files", Run: func(_ context.Context, p *phase.Pass) error { return removeFiles(p, services.Role) }},
	}
	// A unit that never passed preflight installed nothing, and what the machine
	// has in these places is somebody else's.
	for i, step := range steps {
		steps[i].Run = func(ctx context.Context, p *phase.Pass) error {
			if !host.Exists(host.Bin("kubelet")) {
				return nil
			}
			return step.Run(ctx, p)
		}
	}
	return append(steps, phase.Phase{Name: "payload", Run: removePayload})
}

// stopServices ends the runtime before the pods, so that it starts no more of them.
// Stopping their slice ends them all, and needs no runtime that works.
func stopServices(ctx context.Context, p *phase.Pass, services *agent.Services) error {
	if err := services.Remove(ctx, p, kubeletUnit); err != nil {
		return err
	}
	if ownsContainerd() {
		if err := services.Remove(ctx, p, containerdUnit); err != nil {
			return err
		}
		// containerd's shims outlive it by design. Having none left is no fault.
		_ = services.Systemd.Kill(ctx, containerdUnit)
	}
	// A pod's first process need not heed SIGTERM. There may be none to kill.
	_ = services.Systemd.Kill(ctx, podsSlice)
	if err := services.Stop(ctx, p, podsSlice); err != nil {
		return err
	}
	return errors.Join(services.Remove(ctx, p, proxyUnit), services.Remove(ctx, p, imageServerUnit))
}

func podMounts() ([]*mountinfo.Info, error) {
	var prefixes []string
	dirs := []string{kubeletDir}
	if ownsContainerd() {
		prefixes, dirs = []string{"/run/netns/cni-"}, append(dirs, containerdState, containerdRoot)
	}
	for _, dir := range dirs {
		// The kernel lists real paths, and these are often links to a data disk.
		if resolved, err := filepath.EvalSymlinks(dir); err == nil {
			prefixes = append(prefixes, resolved+"/")
		}
	}
	mounts, err := mountinfo.GetMounts(func(m *mountinfo.Info) (skip, stop bool) {
		return !slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(m.Mountpoint, prefix) }), false
	})
	if err != nil {
		return nil, fmt.Errorf("cannot list mounts: %w", err)
	}
	return mounts, nil
}

// unmountAll must succeed before any folder is removed: a volume that is still
// mounted would be emptied with it.
func unmountAll(_ context.Context, p *phase.Pass) error {
	mounts, err := podMounts()
	if err != nil {
		return err
	}
	if len(mounts) > 0 {
		err = p.Change(fmt.Sprintf("unmount %d mounts of pods", len(mounts)), func() error {
			for _, m := range slices.Backward(mounts) {
				// A shared mount is unmounted along with its peer, so it may be gone already.
				err := unix.Unmount(m.Mountpoint, unix.MNT_DETACH)
				if err != nil && !errors.Is(err, unix.EINVAL) && !errors.Is(err, unix.ENOENT) {
					return fmt.Errorf("cannot unmount %s: %w", m.Mountpoint, err)
				}
			}
			return nil
		})
	}
	if !ownsContainerd() {
		return err
	}
	return errors.Join(err, p.Remove(host.Glob("/run/netns/cni-*")...))
}

func removeNetwork(ctx context.Context, p *phase.Pass) error {
	changes, err := network.PlanRemoval(ctx)
	errs := []error{apply(ctx, p, changes, err)}
	for _, family := range []struct{ nft, iptables string }{{"ip", "iptables"}, {"ip6", "ip6tables"}} {
		if host.Run(ctx, "nft", "list", "table", family.nft, "kube-proxy") == nil {
			errs = append(errs, p.Change("delete table "+family.nft+" kube-proxy", func() error { return host.Run(ctx, "nft", "delete", "table", family.nft, "kube-proxy") }))
		}
		errs = append(errs, removeProxyChains(ctx, p, family.iptables))
		// The kubelet makes these chains, and jumps to the first.
		for _, c := range [][2]string{
			{"filter", "KUBE-FIREWALL"}, {"filter", "KUBE-KUBELET-CANARY"}, {"nat", "KUBE-KUBELET-CANARY"},
			{"mangle", "KUBE-KUBELET-CANARY"}, {"mangle", "KUBE-IPTABLES-HINT"},
		} {
			iptables := func(args ...string) error {
				return host.Run(ctx, family.iptables, append([]string{"-w", "-t", c[0]}, args...)...)
			}
			if iptables("-S", c[1]) != nil {
				continue
			}
			errs = append(errs, p.Change(fmt.Sprintf("delete %s chain %s %s", family.iptables, c[0], c[1]), func() error {
				// Deleting a jump that is not there fails harmlessly. If one remains, -X reports it.
				_, _ = iptables("-D", "INPUT", "-j", c[1]), iptables("-D", "OUTPUT", "-j", c[1])
				return errors.Join(iptables("-F", c[1]), iptables("-X", c[1]))
			}))
		}
	}
	return errors.Join(errs...)
}

func removeFiles(p *phase.Pass, role catalog.Role) error {
	if mounts, err := podMounts(); err != nil {
		return err
	} else if len(mounts) > 0 {
		return fmt.Errorf("%s is still mounted; unmount it", mounts[0].Mountpoint)
	}
	paths := []string{network.ConfPath, proxyConfig, imageServerCA, host.NftDir, logindOverride}
	for _, f := range network.NetworkdFiles() {
		paths = append(paths, f.Path)
	}
	folders := []string{kubeletDir, kubeadm.PKIDir, kubeadm.Dir, "/var/log/pods", "/var/log/containers"}
	if ownsContainerd() {
		paths, folders = append(paths, containerdConfig, containerdState, nriSocket), append(folders, containerdRoot)
	}
	if role == catalog.Master {
		folders = append(folders, kubeadm.EtcdDataDir, filepath.Dir(catalog.AuditLog))
	}
	for _, dir := range folders {
		contents, err := removable(dir)
		if err != nil {
			return err
		}
		paths = append(paths, contents...)
	}
	// Without a manifest there is no telling which plugins are Coven's.
	for _, pl := range localPayloads() {
		for _, f := range pl.Files {
			if strings.HasPrefix(f.Path, "cni/") {
				paths = append(paths, installedAt(f))
			}
		}
	}
	err := p.Remove(paths...)
	// An external containerd watches the folder of CNI's configuration, and exits if it goes.
	if !ownsContainerd() {
		return err
	}
	for _, dir := range leftEmpty {
		// One that others use is not empty, and stays.
		_ = unix.Rmdir(dir)
	}
	return err
}

// removable lists what to delete to be rid of a folder's data. A folder that is a
// disk of its own, or a link to one, is the operator's: it is emptied and stays.
func removable(dir string) ([]string, error) {
	info, err := os.Lstat(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	if err := refuseMountsBelow(dir); err != nil {
		return nil, err
	}
	if mounted, _ := mountinfo.Mounted(dir); !mounted && info.Mode()&fs.ModeSymlink == 0 {
		return []string{dir}, nil
	}
	entries, err := os.ReadDir(dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	var paths []string
	for _, e := range entries {
		if e.Name() != "lost+found" {
			paths = append(paths, filepath.Join(dir, e.Name()))
		}
	}
	return paths, nil
}

// refuseMountsBelow keeps another disk from being emptied along with the folder that it is mounted in.
func refuseMountsBelow(dir string) error {
	resolved, err := filepath.EvalSymlinks(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	mounts, err := mountinfo.GetMounts(mountinfo.PrefixFilter(resolved))
	if err != nil {
		return fmt.Errorf("cannot list mounts: %w", err)
	}
	for _, m := range mounts {
		if m.Mountpoint != resolved {
			return fmt.Errorf("%s is mounted inside %s, which is to be emptied; unmount it", m.Mountpoint, dir)
		}
	}
	return nil
}

const nriSocket = "/run/nri/nri.sock"

// leftEmpty are the folders that a node's programs make, the deepest first.
var leftEmpty = []string{
	"/etc/cni/net.d", "/etc/cni", "/opt/cni/bin", "/opt/cni", "/var/lib/cni/networks", "/var/lib/cni/results", "/var/lib/cni",
	"/etc/containerd", "/run/nri", "/etc/systemd/networkd.conf.d", filepath.Dir(logindOverride), localpath.Folder, "/var/log/kubernetes",
	"/usr/libexec/kubernetes/kubelet-plugins/volume/exec", "/usr/libexec/kubernetes/kubelet-plugins/volume",
	"/usr/libexec/kubernetes/kubelet-plugins", "/usr/libexec/kubernetes",
}

func removePayload(_ context.Context, p *phase.Pass) error {
	entries, err := os.ReadDir(host.BinDir)
	if err != nil {
		return fmt.Errorf("cannot list %s: %w", host.BinDir, err)
	}
	var paths []string
	for _, e := range entries {
		if !strings.HasSuffix(e.Name(), "-agent") {
			paths = append(paths, host.Bin(e.Name()))
		}
	}
	return p.Remove(append(paths, host.PayloadsDir)...)
}
