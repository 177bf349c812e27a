package local

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"
)

const (
	cgroupRoot   = "/sys/fs/cgroup"
	machineSlice = "machine.slice"
)

// placement says where a machine's cgroups are. It is recorded at each boot,
// because a later command may run in another cgroup.
type placement struct {
	// Systemd is set when the host's systemd holds the machine in a delegated
	// scope, which outlives the terminal's.
	Systemd bool `json:"systemd"`
	// Unified is set for cgroup v2.
	Unified bool `json:"unified"`
	// Parents has one folder for each hierarchy.
	Parents []string `json:"parents"`
}

func placeCgroups() (placement, error) {
	mounts, err := mountinfo.GetMounts(mountinfo.FSTypeFilter("cgroup", "cgroup2"))
	if err != nil {
		return placement{}, err
	}
	own, err := os.ReadFile("/proc/self/cgroup")
	if err != nil {
		return placement{}, err
	}
	return place(mounts, string(own), exists("/run/systemd/system"))
}

// place works out where runc puts a machine, from the cgroup mounts and the
// caller's /proc/self/cgroup.
func place(mounts []*mountinfo.Info, own string, systemd bool) (placement, error) {
	p := placement{Systemd: systemd}
	for _, mnt := range mounts {
		if mnt.Mountpoint != cgroupRoot && filepath.Dir(mnt.Mountpoint) != cgroupRoot {
			continue
		}
		parent := machineSlice
		if !systemd {
			var err error
			if parent, err = filepath.Rel(mnt.Root, ownCgroup(mnt, own)); err != nil || !filepath.IsLocal(parent) {
				return p, errors.New("this process is outside the cgroups mounted at " + mnt.Mountpoint)
			}
		}
		if mnt.Mountpoint == cgroupRoot && mnt.FSType == "cgroup2" {
			if !systemd {
				// A cgroup with processes cannot hand controllers to a child.
				parent = filepath.Dir(parent)
			}
			return placement{Systemd: systemd, Unified: true, Parents: []string{filepath.Join(cgroupRoot, parent)}}, nil
		}
		p.Parents = append(p.Parents, filepath.Join(mnt.Mountpoint, parent))
	}
	if len(p.Parents) == 0 {
		return p, errors.New("no cgroups are mounted at " + cgroupRoot)
	}
	return p, nil
}

func ownCgroup(mnt *mountinfo.Info, own string) string {
	options := strings.Split(mnt.VFSOptions, ",")
	for line := range strings.Lines(own) {
		fields := strings.SplitN(strings.TrimSuffix(line, "\n"), ":", 3)
		if len(fields) != 3 {
			continue
		}
		controller, _, _ := strings.Cut(fields[1], ",")
		if mnt.FSType == "cgroup2" && controller == "" || slices.Contains(options, controller) {
			return fields[2]
		}
	}
	return mnt.Root
}

func (p placement) runcPath(container string) string {
	switch {
	case p.Systemd:
		return machineSlice + ":" + strings.Replace(container, "-", ":", 1)
	case p.Unified:
		return strings.TrimPrefix(p.paths(container)[0], cgroupRoot)
	}
	// A relative path is below the caller's cgroup in each hierarchy.
	return container
}

func (p placement) paths(container string) []string {
	if p.Systemd {
		container += ".scope"
	}
	paths := make([]string, len(p.Parents))
	for i, parent := range p.Parents {
		paths[i] = filepath.Join(parent, container)
	}
	return paths
}

// cgroupTree lists the cgroups at and below roots, children first.
func cgroupTree(roots []string) []string {
	var dirs []string
	for _, root := range roots {
		// Cgroups come and go during the walk, and the callers walk again.
		_ = filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
			if err == nil && entry.IsDir() {
				dirs = append(dirs, path)
			}
			return nil
		})
	}
	slices.Reverse(dirs)
	return dirs
}

// emptyCgroups kills every process at and below roots.
func emptyCgroups(ctx context.Context, roots []string) error {
	return wrap("end the machine's processes", poll(ctx, func() (bool, error) {
		empty := true
		for _, dir := range cgroupTree(roots) {
			procs, _ := os.ReadFile(filepath.Join(dir, "cgroup.procs")) // A cgroup that is gone is empty.
			for field := range strings.FieldsSeq(string(procs)) {
				if pid, err := strconv.Atoi(field); err == nil && pid > 1 {
					empty = false
					_ = unix.Kill(pid, unix.SIGKILL) // The next round sees a survivor.
				}
			}
			// On cgroup v1 a frozen process cannot die.
			if state := filepath.Join(dir, "freezer.state"); !empty && exists(state) {
				_ = os.WriteFile(state, []byte("THAWED"), 0o644)
			}
		}
		return empty, nil
	}))
}

func removeCgroups(ctx context.Context, roots []string) error {
	return wrap("remove the machine's cgroups", poll(ctx, func() (bool, error) {
		for _, dir := range cgroupTree(roots) {
			// A cgroup stays busy for a moment after its last process.
			if err := ignoreMissing(os.Remove(dir)); err != nil && !errors.Is(err, unix.EBUSY) {
				return false, err
			}
		}
		return !slices.ContainsFunc(roots, exists), nil
	}))
}
