package sandbox

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/moby/sys/mountinfo"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"coven/cli/provider/local"
)

// ErrNoModel reports that Snapshot found no local model to watch.
var ErrNoModel = errors.New("no local model is there; take the snapshot before the model is destroyed")

// Footprint knows some models well enough to find their traces among those of
// other models on the same host.
type Footprint struct {
	dirs, tags []string
	// loops maps a loop device to the inode of its file.
	loops map[string]uint64
}

// Snapshot notes the local models in or below dirs, such as a COVEN_HOME. Call
// it just before they are destroyed, and Leaks after.
func Snapshot(dirs ...string) (*Footprint, error) {
	f := &Footprint{loops: map[string]uint64{}}
	for _, dir := range dirs {
		if err := f.addModels(dir); err != nil {
			return nil, fmt.Errorf("cannot take a snapshot of %s: %w", dir, err)
		}
	}
	if len(f.tags) == 0 {
		return nil, fmt.Errorf("cannot take a snapshot of %s: %w", strings.Join(dirs, ", "), ErrNoModel)
	}
	f.findLoops()
	return f, nil
}

func (f *Footprint) addModels(top string) error {
	dirs, err := findModels(top)
	if err != nil {
		return err
	}
	for _, dir := range dirs {
		tag, err := local.Open(local.Config{Model: dir, Dir: dir}).Tag()
		if err != nil {
			return err
		}
		f.dirs, f.tags = append(f.dirs, dir), append(f.tags, tag)
	}
	return nil
}

// findModels lists the local provider's folders in or below top.
func findModels(top string) (dirs []string, err error) {
	if top, err = filepath.Abs(top); err != nil {
		return nil, err
	}
	err = filepath.WalkDir(top, func(dir string, entry fs.DirEntry, err error) error {
		if errors.Is(err, fs.ErrNotExist) {
			return nil
		}
		if err != nil || !entry.IsDir() {
			return err
		}
		if _, err := os.Stat(filepath.Join(dir, local.StateFile)); errors.Is(err, fs.ErrNotExist) {
			return nil
		}
		dirs = append(dirs, dir)
		return fs.SkipDir
	})
	return dirs, err
}

// findLoops notes the loop devices whose files are on the models' disks.
func (f *Footprint) findLoops() {
	attached := attachedLoops()
	if len(attached) == 0 {
		return
	}
	for _, dir := range f.dirs {
		// The walk fails only if its function does.
		_ = filepath.Walk(dir, func(_ string, info fs.FileInfo, err error) error {
			if err != nil {
				return nil //nolint:nilerr // Files on a running machine come and go.
			}
			for device, inode := range attached {
				if st, ok := info.Sys().(*syscall.Stat_t); ok && st.Ino == inode && info.Mode().IsRegular() {
					f.loops[device] = inode
				}
			}
			return nil
		})
	}
}

func attachedLoops() map[string]uint64 {
	loops := map[string]uint64{}
	for _, dir := range glob("/sys/block/loop*/loop") {
		device := "/dev/" + filepath.Base(filepath.Dir(dir))
		file, err := os.Open(device)
		if err != nil {
			continue
		}
		if info, err := unix.IoctlLoopGetStatus64(int(file.Fd())); err == nil {
			loops[device] = info.Inode
		}
		_ = file.Close()
	}
	return loops
}

// Leaks lists what there is of the models now, one line for each process,
// mount, link, rule, loop device, cgroup and file. Each line starts with its kind.
func (f *Footprint) Leaks() ([]string, error) {
	var leaks []string
	for _, kind := range []struct {
		name string
		find func() ([]string, error)
	}{
		{"process", f.processes}, {"mount", f.mounts}, {"link", f.links}, {"rule", f.rules},
		{"loop", f.loopDevices}, {"cgroup", f.cgroups}, {"file", f.files},
	} {
		found, err := kind.find()
		if err != nil {
			return nil, fmt.Errorf("cannot look for a leaked %s: %w", kind.name, err)
		}
		for _, item := range found {
			leaks = append(leaks, kind.name+" "+item)
		}
	}
	return leaks, nil
}

func (f *Footprint) mentioned(text string) bool {
	return slices.ContainsFunc(f.tags, func(tag string) bool { return strings.Contains(text, tag) }) ||
		slices.ContainsFunc(f.dirs, func(dir string) bool { return strings.Contains(text, dir+"/") })
}

func (f *Footprint) keep(items []string) []string {
	return slices.DeleteFunc(items, func(item string) bool { return !f.mentioned(item) })
}

func (f *Footprint) processes() ([]string, error) {
	var found []string
	for _, dir := range glob("/proc/[0-9]*") {
		// A process that has ended, even if not yet reaped, has no command line.
		command, _ := os.ReadFile(dir + "/cmdline")
		cgroups, _ := os.ReadFile(dir + "/cgroup")
		if len(command) > 0 && (f.mentioned(string(command)) || f.mentioned(string(cgroups))) {
			found = append(found, filepath.Base(dir)+" "+strings.ReplaceAll(string(command), "\x00", " "))
		}
	}
	return found, nil
}

func (f *Footprint) mounts() ([]string, error) {
	mounts, err := mountinfo.GetMounts(nil)
	var all []string
	for _, m := range mounts {
		all = append(all, fmt.Sprintf("%s (%s) on %s", m.Source, m.Root, m.Mountpoint))
	}
	return f.keep(all), err
}

func (f *Footprint) links() ([]string, error) {
	links, err := netlink.LinkList()
	for try := 0; try < 5 && errors.Is(err, netlink.ErrDumpInterrupted); try++ {
		links, err = netlink.LinkList()
	}
	var all []string
	for _, link := range links {
		all = append(all, link.Attrs().Name)
	}
	return f.keep(all), err
}

func (f *Footprint) rules() ([]string, error) {
	rules, err := exec.Command("nft", "list", "ruleset").Output()
	if tables, _ := os.ReadFile("/proc/net/ip_tables_names"); err == nil && len(tables) > 0 {
		var legacy []byte
		legacy, err = exec.Command("iptables-legacy-save").Output()
		rules = append(rules, legacy...)
	}
	return f.keep(strings.Split(strings.ReplaceAll(string(rules), "\t", ""), "\n")), err
}

func (f *Footprint) loopDevices() ([]string, error) {
	var found []string
	for device, inode := range attachedLoops() {
		if was, ok := f.loops[device]; ok && was == inode {
			found = append(found, device)
		}
	}
	return found, nil
}

func (f *Footprint) cgroups() ([]string, error) {
	var found []string
	err := filepath.WalkDir("/sys/fs/cgroup", func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() && f.mentioned(entry.Name()) {
			found = append(found, path)
			return fs.SkipDir
		}
		return nil // Others' cgroups come and go.
	})
	return found, err
}

func (f *Footprint) files() ([]string, error) {
	found := f.keep(glob("/run/coven-*"))
	for _, dir := range f.dirs {
		for _, name := range []string{local.StateFile, "disks"} {
			if _, err := os.Lstat(filepath.Join(dir, name)); err == nil {
				found = append(found, filepath.Join(dir, name))
			}
		}
	}
	return found, nil
}

func glob(pattern string) []string {
	paths, _ := filepath.Glob(pattern) // Only a bad pattern fails.
	return paths
}
