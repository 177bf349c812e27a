package node

import (
	"context"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"coven/shared/agent"
	"coven/shared/host"
	"coven/shared/node/kubeadm"
)

// ctr runs containerd's own client, which spares every agent the memory of
// linking it.
func ctr(ctx context.Context, args ...string) (string, error) {
	return ctrIn(ctx, "k8s.io", args...)
}

func ctrIn(ctx context.Context, namespace string, args ...string) (string, error) {
	return host.Output(host.Command(ctx, host.Bin("ctr"), append([]string{"--address", kubeadm.CRISocket, "--namespace", namespace}, args...)...))
}

// runningTasks lists the IDs of the sandboxes and containers that have a process.
func runningTasks(ctx context.Context) ([]string, error) {
	out, err := ctr(ctx, "tasks", "list", "--quiet")
	return strings.Fields(out), err
}

// Runs reports whether a pod of kube-system that has a label is running.
func Runs(ctx context.Context, label, value string) (bool, error) {
	filter := fmt.Sprintf(`labels."io.kubernetes.pod.namespace"==kube-system,labels.%q==%q`, label, value)
	ids, err := ctr(ctx, "containers", "list", "--quiet", filter)
	if err != nil || strings.TrimSpace(ids) == "" {
		return false, err
	}
	running, err := runningTasks(ctx)
	return slices.ContainsFunc(strings.Fields(ids), func(id string) bool { return slices.Contains(running, id) }), err
}

// StopContainer ends the running containers of that name in kube-system, which
// the kubelet then starts again. It returns when they have gone.
func StopContainer(ctx context.Context, name string) error {
	return signalContainer(ctx, name, "SIGTERM")
}

// KillContainer is StopContainer for a program that is not to finish its work.
func KillContainer(ctx context.Context, name string) error {
	return signalContainer(ctx, name, "SIGKILL")
}

func signalContainer(ctx context.Context, name, signal string) error {
	filter := fmt.Sprintf(`labels."io.kubernetes.pod.namespace"==kube-system,labels."io.kubernetes.container.name"==%s`, strconv.Quote(name))
	ids, err := ctr(ctx, "containers", "list", "--quiet", filter)
	if err != nil {
		return err
	}
	tasks, err := ctr(ctx, "tasks", "list")
	if err != nil {
		return err
	}
	for line := range strings.Lines(tasks) {
		// The columns are ID, PID and state.
		if f := strings.Fields(line); len(f) == 3 && f[2] == "RUNNING" && strings.Contains(ids, f[0]) {
			if _, err := ctr(ctx, "tasks", "kill", "--signal", signal, f[0]); err != nil {
				return err
			}
			for _, err := os.Stat("/proc/" + f[1]); err == nil; _, err = os.Stat("/proc/" + f[1]) {
				if !agent.Sleep(ctx, 100*time.Millisecond) {
					return fmt.Errorf("%s does not stop: %w", name, ctx.Err())
				}
			}
		}
	}
	return nil
}

// podLogs lists the logs of a control-plane container's runs that printed anything, the newest first.
func podLogs(container string) []string {
	// The pattern is well formed, which is all that Glob can object to.
	logs, _ := filepath.Glob("/var/log/pods/kube-system_*/" + container + "/*.log")
	written := map[string]time.Time{}
	for _, name := range logs {
		if info, err := os.Stat(name); err == nil && info.Size() > 0 {
			written[name] = info.ModTime()
		}
	}
	return slices.SortedFunc(maps.Keys(written), func(a, b string) int { return written[b].Compare(written[a]) })
}

// NewestLog names the log of a control-plane container's last run; "" if there is none.
func NewestLog(container string) string { return append(podLogs(container), "")[0] }

// LastWords returns what a control-plane container last printed, if anything. A
// run that has just begun has not come to the error of the one before it.
func LastWords(container string) string {
	logs := podLogs(container)
	if len(logs) == 0 {
		return ""
	}
	if info, err := os.Stat(logs[0]); err == nil && time.Since(info.ModTime()) < 2*time.Second && len(logs) > 1 && filepath.Dir(logs[0]) == filepath.Dir(logs[1]) {
		logs = logs[1:]
	}
	return lastWords(string(host.Content(logs[0])))
}

// lastWords prefers a complaint about a flag, which etcd follows with its whole usage.
func lastWords(log string) (words string) {
	for line := range strings.Lines(log) {
		// Each line opens with the time, the stream and a flag.
		if fields := strings.SplitN(strings.TrimSpace(line), " ", 4); len(fields) == 4 {
			if words = fields[3]; strings.HasPrefix(words, "flag provided but not defined") || strings.HasPrefix(words, "invalid value ") {
				break
			}
		}
	}
	return words
}
