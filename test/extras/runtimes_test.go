//go:build cluster

package extras

import (
	"bytes"
	"os/exec"
	"strings"
	"testing"

	"coven/shared/payload"
	"coven/test/debian13"
	h "coven/test/harness"
)

// The space shows that the path stays one piece of text.
const crun = "/opt/other runtime"

func runsAPodUnderCrun(t *testing.T, m *h.Model) {
	option := "extra-runtimes={crun: {binary: " + crun + "}}"
	h.Contains(t, m.Run(t, "config", "worker", option, "--dry-run"), "/etc/containerd/config.toml", "create RuntimeClass crun")
	before := m.Containers(t, worker)
	h.Contains(t, m.Fail(t, 1, "config", "worker", option), "runtime crun needs the program "+crun)
	m.AwaitCondition(t, worker, "runtime-missing")
	h.Equal(t, "the worker's containers", m.Containers(t, worker), before)

	// Both nodes take pods, and neither can run this one yet.
	m.Apply(t, "{apiVersion: v1, kind: Pod, metadata: {name: other}, spec: {runtimeClassName: crun, terminationGracePeriodSeconds: 1, containers: [{name: main, image: '"+payload.ToolboxImage+"'}]}}")
	awaitOutput(t, m, "2 node(s) didn't match Pod's node affinity/selector", "pod/other", "-o", "jsonpath={.status.conditions}")

	installCrun(t, m, worker)
	m.Settle(t)
	h.Equal(t, "the nodes with the label", get(m, "nodes", "-l", "runtime.coven/crun", "-o", "name"), "node/"+h.Node(worker))
	if err := m.Try(nil, "kubectl", "wait", "--for=condition=Ready", "pod/other", "--timeout=1m").Err(); err != nil {
		t.Fatalf("%v\n%s", err, m.Kubectl(t, "describe", "pod/other"))
	}
	// Only crun can read the state of a container that crun made.
	h.Contains(t, m.Sh(t, worker, "'"+crun+"' --root /run/containerd/runc/k8s.io state $(crictl ps --quiet --label io.kubernetes.pod.name=other)"), `"status": "running"`)
	m.Kubectl(t, "delete", "pod/other")
	checked := m.Try(nil, "run", "e2e/0", "test")
	if !strings.Contains(checked.Output(), "runtime-crun: passed") || checked.Err() != nil {
		t.Errorf("the built-in checks: %v\n%s", checked.Err(), checked.Output())
	}

	h.Contains(t, m.Fail(t, 1, "config", "worker", "extra-runtimes="), "take runtime crun off the nodes of worker", "delete RuntimeClass crun")
	m.Run(t, "config", "worker", "extra-runtimes=", "--no-prompt")
	awaitOutput(t, m, "not found", "runtimeclass/crun")
	awaitOutput(t, m, "No resources found", "nodes", "-l", "runtime.coven/crun")
}

// installCrun installs Debian 13's crun, with a script that runs it with that release's C library.
func installCrun(t *testing.T, m *h.Model, unit string) {
	t.Helper()
	root, err := debian13.Crun(t.Context())
	h.Must(t, err)
	archive, err := exec.CommandContext(t.Context(), "tar", "-c", "--exclude=gconv", "-C", root, "usr/bin/crun", "usr/lib").Output()
	h.Must(t, err)
	m.Sh(t, unit, "mkdir /opt/crun")
	h.Must(t, m.Try(bytes.NewReader(archive), h.Exec(unit, "tar", "-x", "-C", "/opt/crun")...).Err())
	m.Sh(t, unit, `loader=$(ls /opt/crun/usr/lib/*/ld-linux*)
		printf '#!/bin/sh\nexec %s --library-path %s /opt/crun/usr/bin/crun "$@"\n' "$loader" "$(dirname "$loader")" >/opt/crun/run
		chmod +x /opt/crun/run && ln -s /opt/crun/run '`+crun+`'`)
	t.Log(m.Sh(t, unit, "'"+crun+"' --version"))
}
