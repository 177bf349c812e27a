package node

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	kubeletconfig "k8s.io/kubelet/config/v1beta1"
	"sigs.k8s.io/yaml"

	"coven/shared/agent/phase"
	"coven/shared/catalog"
	"coven/shared/health"
	"coven/shared/host"
	"coven/shared/ledger"
	"coven/shared/node/cri"
	"coven/shared/node/kubeadm"
	"coven/shared/spec"
)

const (
	removalTimeout = time.Minute
	runtimeTimeout = 5 * time.Second

	codeRuntimeDown health.Code = "runtime-down"
)

// runtimePrograms are the payload's files that only Coven's own containerd needs.
var runtimePrograms = []string{"bin/containerd", "bin/containerd-shim-runc-v2", "bin/runc"}

// containerRuntime is the runtime that a node's pods run in.
type containerRuntime struct {
	cri.Socket
	// external is set for a runtime that the operator runs.
	external bool
}

func runtimeAt(option string) containerRuntime {
	return containerRuntime{cri.Socket(cmp.Or(option, kubeadm.CRISocket)), option != ""}
}

// runtimeFor returns a unit's runtime. Any revision of the spec will do, since the option cannot change.
func runtimeFor(s spec.Spec, unit ledger.Unit) containerRuntime {
	return runtimeAt(s.CRISocket(unit.App()))
}

func runtimeOf(p *phase.Pass) containerRuntime { return runtimeFor(p.View.Spec, p.Self.Unit) }

// checkAnswers fails with the condition runtime-down if the runtime has stopped or hangs.
func (r containerRuntime) checkAnswers(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, runtimeTimeout)
	defer cancel()
	if _, err := r.Name(ctx); err != nil {
		return health.Waiting(codeRuntimeDown, "the container runtime does not answer: %v", err)
	}
	return nil
}

// await passes once an external runtime answers. It may just be starting.
func (r containerRuntime) await(ctx context.Context) error {
	const fix = "start the runtime that " + catalog.OptCRISocket + " names, with CRI turned on"
	if !host.Exists(string(r.Socket)) {
		return health.Waiting(codeRuntimeDown, "waiting for a container runtime: there is no socket %s; %s", r.Socket, fix)
	}
	if _, err := r.Name(ctx); err != nil {
		return health.Waiting(codeRuntimeDown, "waiting for a container runtime: %v; %s", err, fix)
	}
	return nil
}

// canImport reports whether ctr can put images into the runtime. CRI itself has no way to.
func (r containerRuntime) canImport(ctx context.Context) (bool, error) {
	if !r.external {
		return true, nil
	}
	name, err := r.Name(ctx)
	return name == "containerd", err
}

// requireImages blocks, with the archives that the operator must load, if the runtime lacks their images.
func (r containerRuntime) requireImages(ctx context.Context, archives []archive) error {
	var paths []string
	for _, a := range archives {
		lacking, err := r.Lacks(ctx, a.Names)
		if err != nil {
			return err
		}
		if len(lacking) > 0 {
			paths = append(paths, a.path)
		}
	}
	if len(paths) == 0 {
		return nil
	}
	return phase.Blocked("the runtime at %s lacks images, and Coven can import only into containerd; on this machine, load each of these (for CRI-O: podman load -i FILE): %s",
		r.Socket, strings.Join(paths, " "))
}

// useExternal replaces the phase that runs containerd.
func (r containerRuntime) useExternal(ctx context.Context, p *phase.Pass) error {
	if pulls := p.Spec.Pulls(); pulls.Registries != "" || pulls.HTTPProxy != "" || pulls.HTTPSProxy != "" {
		p.Warn("%s and the proxy options do not reach the runtime at %s; set them in its own configuration", catalog.OptRegistries, r.Socket)
	}
	if p.Planning {
		return nil
	}
	return r.await(ctx)
}

// installs reports whether the node needs a file of the payload.
func (r containerRuntime) installs(path string) bool {
	return !r.external || !slices.Contains(runtimePrograms, path)
}

// ownsContainerd reports whether Coven installed the runtime, for a leaving unit, which has no spec.
// It looks for containerd's programs, which are installed first and removed last.
func ownsContainerd() bool {
	return slices.ContainsFunc(runtimePrograms, func(program string) bool { return host.Exists(host.Bin(filepath.Base(program))) })
}

// removePods takes the pods out of an external runtime, which goes on running.
// Their processes have ended, so a runtime that fails at this keeps no unit from leaving.
func removePods(ctx context.Context, p *phase.Pass) error {
	var config kubeletconfig.KubeletConfiguration
	// Without a configuration no kubelet ran.
	_ = yaml.Unmarshal(host.Content(KubeletConfig), &config)
	path, ok := strings.CutPrefix(config.ContainerRuntimeEndpoint, "unix://")
	if !ok || ownsContainerd() {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, removalTimeout)
	defer cancel()
	if err := p.Change("remove the pods from the runtime at "+path, func() error { return cri.Socket(path).RemovePods(ctx) }); err != nil {
		p.Announce("pods", fmt.Sprintf("leave stopped pods in the runtime: %v; remove them with: crictl rmp --all --force", err))
	}
	return nil
}

// ctr runs containerd's own client, which spares every agent the memory of
// linking it.
func (r containerRuntime) ctr(ctx context.Context, args ...string) (string, error) {
	return r.ctrIn(ctx, "k8s.io", args...)
}

func (r containerRuntime) ctrIn(ctx context.Context, namespace string, args ...string) (string, error) {
	// ctr logs warnings about containerd's configuration, which would hide its own error.
	cmd := host.Command(ctx, host.Bin("ctr"), append([]string{"--address", string(r.Socket), "--namespace", namespace}, args...)...)
	var stderr strings.Builder
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err == nil {
		return string(out), nil
	}
	// A runtime that is down is the same condition, whichever phase finds it first.
	if down := r.checkAnswers(ctx); down != nil && ctx.Err() == nil {
		return "", down
	}
	if _, cause, found := strings.Cut("\n"+stderr.String(), "\nctr: "); found {
		return "", errors.New(host.LastLines(cause, 3))
	}
	return "", fmt.Errorf("ctr: %w", err)
}

// liveSandboxes lists the IDs of the running sandboxes. The list may include other containers' IDs.
func (r containerRuntime) liveSandboxes(ctx context.Context) ([]string, error) {
	if r.external {
		return r.Running(ctx)
	}
	out, err := r.ctr(ctx, "tasks", "list", "--quiet")
	return strings.Fields(out), err
}

// podLogs lists the logs of a control-plane container's runs that printed anything, the newest first.
func podLogs(container string) []string {
	written := map[string]time.Time{}
	for _, name := range host.Glob("/var/log/pods/kube-system_*/" + container + "/*.log") {
		if info, err := os.Stat(name); err == nil && info.Size() > 0 {
			written[name] = info.ModTime()
		}
	}
	return slices.SortedFunc(maps.Keys(written), func(a, b string) int { return written[b].Compare(written[a]) })
}

// NewestLog names the log of a control-plane container's last run; "" if there is none.
func NewestLog(container string) string { return append(podLogs(container), "")[0] }

// LastLogLine returns what a control-plane container last printed, if anything. If the container
// has only just restarted, it reads the previous run's log, which has the error.
func LastLogLine(container string) string {
	logs := podLogs(container)
	if len(logs) == 0 {
		return ""
	}
	if info, err := os.Stat(logs[0]); err == nil && time.Since(info.ModTime()) < 2*time.Second && len(logs) > 1 && filepath.Dir(logs[0]) == filepath.Dir(logs[1]) {
		logs = logs[1:]
	}
	return lastLogLine(string(host.Content(logs[0])))
}

// lastLogLine prefers a complaint about a flag, which etcd follows with its whole usage.
func lastLogLine(log string) (last string) {
	for line := range strings.Lines(log) {
		// Each line opens with the time, the stream and a flag.
		if fields := strings.SplitN(strings.TrimSpace(line), " ", 4); len(fields) == 4 {
			if last = fields[3]; strings.HasPrefix(last, "flag provided but not defined") || strings.HasPrefix(last, "invalid value ") {
				break
			}
		}
	}
	return last
}
