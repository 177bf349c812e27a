package node

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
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

// StopContainer ends the running containers of that name in kube-system, which
// the kubelet then starts again. It returns when they have gone.
func StopContainer(ctx context.Context, name string) error {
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
			if _, err := ctr(ctx, "tasks", "kill", f[0]); err != nil {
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

// LastLogLine returns what a control-plane container last printed, if anything.
func LastLogLine(container string) string {
	// The pattern is well formed, which is all that Glob can object to.
	logs, _ := filepath.Glob("/var/log/pods/kube-system_*/" + container + "/*.log")
	var newest string
	var at time.Time
	for _, name := range logs {
		if info, err := os.Stat(name); err == nil && info.Size() > 0 && info.ModTime().After(at) {
			newest, at = name, info.ModTime()
		}
	}
	data, err := os.ReadFile(newest)
	if err != nil {
		return ""
	}
	// Each line opens with the time, the stream and a flag.
	fields := strings.SplitN(host.LastLines(string(data), 1), " ", 4)
	return fields[len(fields)-1]
}
