package node

import (
	"context"
	"fmt"
	"os"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"coven/shared/agent/phase"
	"coven/shared/health"
	"coven/shared/host"
	"coven/shared/host/preflight"
	"coven/shared/spec"
)

const (
	codeUnconfined health.Code = "pods-unconfined"

	labelsRecheck  = time.Minute
	labelAttribute = "security.selinux"
	// noLabel is what matchpathcon prints for a path that the policy leaves alone.
	noLabel     = "<<none>>"
	thisMachine = preflight.Machine("")
)

// HasSELinux reports whether this machine's runtime can label pods.
func HasSELinux() bool { return !host.InContainer() && thisMachine.LabelsPods() }

// confinementChecks lists what AppArmor and SELinux need. A container leaves both to its host, whose kernel it runs on.
func confinementChecks(s spec.Spec, app string, f Facts) []preflight.Check {
	if o := s.Kubelet(app); !o.Profile.Hardens() || o.CRISocket != "" || f.Container {
		return nil
	}
	return []preflight.Check{thisMachine.AppArmor(), thisMachine.SELinux()}
}

// confinement is the phase that readies the machine to confine pods. It repeats the checks
// of preflight as warnings, because a running node may be given a profile, or lose a package.
func confinement(facts func() Facts) phase.Phase {
	var labelled recheck
	return phase.Phase{
		Name: "confinement", Summary: "Check that AppArmor or SELinux can confine pods; under SELinux, label the runtime's files",
		Run: func(ctx context.Context, p *phase.Pass) error {
			f := facts()
			checks := confinementChecks(p.Spec, p.Self.Unit.App(), f)
			for _, check := range checks {
				if err := check.Run(ctx); err != nil {
					p.Report(health.Warning(codeUnconfined, "%s", strings.ReplaceAll(err.Error(), "\n", "; ")))
				}
			}
			if checks == nil || !f.SELinux {
				return nil
			}
			return labelled.every(labelsRecheck, p.Setup.Node, func() error { return labelRuntime(ctx, p) })
		},
	}
}

// labelRuntime gives Coven's programs and folders the labels that the policy has for a distribution's own runtime.
func labelRuntime(ctx context.Context, p *phase.Pass) error {
	for _, program := range []string{"containerd", "containerd-shim-runc-v2", "runc"} {
		path := host.Bin(program)
		want, err := policyLabel(ctx, "/usr/bin/"+program)
		if err == nil && labelOf(path) != want {
			err = p.Change("label "+path+" as "+want, func() error { return unix.Setxattr(path, labelAttribute, []byte(want), 0) })
		}
		if err != nil {
			return fmt.Errorf("cannot label %s: %w", path, err)
		}
	}
	// A new folder would take the label of its parent, and hand that on to all that is made in it.
	for _, dir := range []string{containerdRoot, containerdState, kubeletDir, "/var/log/pods", "/var/log/containers"} {
		want, err := policyLabel(ctx, dir)
		if err == nil && want != noLabel && labelOf(dir) != want {
			err = p.Change("label "+dir+" as "+want, func() error { return restoreLabels(ctx, dir, want) })
		}
		if err != nil {
			return fmt.Errorf("cannot label %s: %w", dir, err)
		}
	}
	return nil
}

func restoreLabels(ctx context.Context, dir, label string) error {
	if err := os.MkdirAll(dir, 0o711); err != nil {
		return err
	}
	// -x keeps it out of the pods' volumes.
	if err := host.Run(ctx, "restorecon", "-R", "-x", dir); err != nil {
		return err
	}
	// restorecon sets only the type, and does not follow a link to a data disk.
	return unix.Setxattr(dir, labelAttribute, []byte(label), 0)
}

func policyLabel(ctx context.Context, path string) (string, error) {
	out, err := host.Output(host.Command(ctx, "matchpathcon", "-n", path))
	return strings.TrimSpace(out), err
}

// labelOf is "" for a path that has no label.
func labelOf(path string) string {
	label := make([]byte, 256)
	n, _ := unix.Getxattr(path, labelAttribute, label)
	return strings.TrimRight(string(label[:max(n, 0)]), "\x00")
}
