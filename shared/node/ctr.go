package node

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"coven/shared/host"
)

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
