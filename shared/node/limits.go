package node

import (
	"context"
	"errors"
	"fmt"
	"strconv"

	"coven/shared/agent/phase"
	"coven/shared/health"
	"coven/shared/host"
)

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
