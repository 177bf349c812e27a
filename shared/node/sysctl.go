package node

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"coven/shared/agent/phase"
	"coven/shared/health"
	"coven/shared/host"
)

// kernel is a machine's kernel settings.
type kernel struct {
	dir string
	// notes is the file that holds a tuning for each setting that Coven changed.
	// Like the settings, it lasts until the next boot.
	notes string
	// shared is set where the machine is a container.
	shared bool
}

// tuning is what Coven did to a kernel setting.
type tuning struct {
	// Before is the original value, which is restored when the setting leaves the option.
	Before string `json:"before"`
	Wrote  string `json:"wrote"`
	// Reads is how the kernel shows the value that was written, such as 16 for 0x10.
	Reads string `json:"reads"`
}

var (
	// namespaced matches what belongs to a network or IPC namespace.
	namespaced = regexp.MustCompile(`^(net/|fs/mqueue/|kernel/(shm|msg|sem$))`)
	// leaky matches the exceptions: some kernels let a network namespace set these for all.
	leaky = regexp.MustCompile(`^net/(.*nf_conntrack_(max|buckets|expect_max)|netfilter/nf_(hooks|log)|.*_congestion_control|core/[rw]mem_)`)
)

func applySysctls(_ context.Context, p *phase.Pass) error {
	k := kernel{dir: "/proc/sys", notes: filepath.Join(host.RunDir, "sysctl.json"), shared: host.InContainer()}
	return k.tune(p, p.Spec.Sysctls(p.Self.Unit.App()))
}

func (k kernel) tune(p *phase.Pass, want map[string]string) error {
	tunings, err := host.Load[map[string]tuning](k.notes)
	if errors.Is(err, fs.ErrNotExist) {
		tunings = map[string]tuning{}
	} else if err != nil {
		return err
	}
	var errs []error
	for _, name := range slices.Sorted(maps.Keys(tunings)) {
		if _, wanted := want[name]; !wanted {
			errs = append(errs, k.restore(p, tunings, name))
		}
	}
	var foreign, missing []string
	for _, name := range slices.Sorted(maps.Keys(want)) {
		switch info, err := os.Stat(filepath.Join(k.dir, name)); {
		case k.shared && (!namespaced.MatchString(name) || leaky.MatchString(name) || err == nil && info.Mode()&0o200 == 0):
			foreign = append(foreign, dotted(name))
		case err != nil:
			// It may come with a module or a network interface, which may need the kubelet to run first.
			missing = append(missing, dotted(name))
		default:
			errs = append(errs, k.set(p, tunings, name, want[name]))
		}
	}
	if foreign != nil {
		p.Warn("this machine shares its host's kernel, so option sysctl leaves alone %s; set that on the host", strings.Join(foreign, ", "))
	}
	if missing != nil {
		p.Warn("the kernel has no %s of option sysctl; check the name, or load its module", strings.Join(missing, ", "))
	}
	return errors.Join(errs...)
}

func dotted(name string) string { return strings.NewReplacer("/", ".", ".", "/").Replace(name) }

func (k kernel) read(name string) (string, error) {
	data, err := os.ReadFile(filepath.Join(k.dir, name))
	return strings.Join(strings.Fields(string(data)), " "), err
}

func (k kernel) write(name, value string) error {
	if err := os.WriteFile(filepath.Join(k.dir, name), []byte(value+"\n"), 0o600); err != nil {
		return fmt.Errorf("cannot set %s to %q: %w", dotted(name), value, errors.Unwrap(err))
	}
	return nil
}

func (k kernel) set(p *phase.Pass, tunings map[string]tuning, name, value string) error {
	now, err := k.read(name)
	if err != nil {
		return fmt.Errorf("cannot read %s: %w; remove it from option sysctl", dotted(name), errors.Unwrap(err))
	}
	t, tuned := tunings[name]
	if now == value || t.Wrote == value && t.Reads == now {
		return nil
	}
	return p.Replace(filepath.Join(k.dir, name), fmt.Sprintf("set %s to %s", dotted(name), value), func() error {
		if !tuned {
			t.Before = now
			tunings[name] = t
			if err := host.Save(k.notes, tunings); err != nil {
				return err
			}
		}
		if err := k.write(name, value); err != nil {
			return err
		}
		if t.Reads, err = k.read(name); err != nil {
			return err
		}
		t.Wrote = value
		tunings[name] = t
		return host.Save(k.notes, tunings)
	})
}

func (k kernel) restore(p *phase.Pass, tunings map[string]tuning, name string) error {
	before := tunings[name].Before
	return p.Replace(filepath.Join(k.dir, name), fmt.Sprintf("set %s back to %s", dotted(name), before), func() error {
		// The setting may have gone with its network interface. One that the kernel does not let
		// change back, such as kernel.modules_disabled, is reported once.
		var failure error
		if now, err := k.read(name); err == nil && now != before {
			failure = k.write(name, before)
		}
		delete(tunings, name)
		return errors.Join(failure, host.Save(k.notes, tunings))
	})
}

const codeKernelLimit health.Code = "kernel-limit-low"

// limit is a kernel setting whose usual value is too low for a full node.
type limit struct {
	name string
	// want is what Coven raises it to. Below least, a node that cannot raise it warns.
	want, least int
}

// On cgroup v2 containerd takes an inotify instance for each container. With none
// left, "kubectl logs -f" fails and the kubelet cannot start.
var limits = []limit{
	{"fs/inotify/max_user_instances", 8192, 512},
	{"fs/inotify/max_user_watches", 524288, 65536},
}

func raiseLimits(_ context.Context, p *phase.Pass) error {
	return kernel{dir: "/proc/sys", shared: host.InContainer()}.raise(p, p.Spec.Sysctls(p.Self.Unit.App()))
}

// raise lowers nothing, and leaves alone what the sysctl option sets.
func (k kernel) raise(p *phase.Pass, option map[string]string) error {
	var errs []error
	for _, l := range limits {
		text, err := k.read(l.name)
		now, _ := strconv.Atoi(text)
		switch _, chosen := option[l.name]; {
		case err != nil:
			errs = append(errs, err)
		case chosen || now >= l.want:
		case !k.shared:
			errs = append(errs, p.Change(fmt.Sprintf("raise %s from %d to %d", dotted(l.name), now, l.want), func() error { return k.write(l.name, strconv.Itoa(l.want)) }))
		case now < l.least:
			p.Report(health.Warning(codeKernelLimit, "%s is %d, too low for a node with many pods", dotted(l.name), now).
				WithFix("on this container's host, run: sysctl -w %s=%d", dotted(l.name), l.want))
		}
	}
	return errors.Join(errs...)
}
