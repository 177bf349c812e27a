//go:build cluster

// Package kubeup runs a kube-up job through kubetest2-coven.
package kubeup

import (
	"context"
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"coven/test/harness"
	"coven/test/sandbox"
)

func TestMain(m *testing.M) { harness.Main(m) }

var job = []string{
	"NUM_NODES=1",
	"NODE_SIZE=e2-standard-2",
	"KUBE_FEATURE_GATES=ContextualLogging=false",
	"KUBE_RUNTIME_CONFIG=autoscaling/v1=false",
	"KUBE_ADMISSION_CONTROL=NodeRestriction,PodNodeSelector",
	"KUBE_PROXY_MODE=iptables",
	"CLUSTER_IP_RANGE=10.64.0.0/14",
	"SERVICE_CLUSTER_IP_RANGE=10.0.0.0/16",
	"KUBE_DNS_DOMAIN=job.test",
	"KUBE_NODE_LABELS=job=all",
	"KUBE_NON_MASTER_NODE_LABELS=pool=nodes",
	"NODE_TAINTS=dedicated=job:PreferNoSchedule",
	"TEST_CLUSTER_LOG_LEVEL=--v=2",
	"API_SERVER_TEST_LOG_LEVEL=--v=3",
	"APISERVER_TEST_ARGS=--max-requests-inflight=321 --secure-port=443",
	"CONTROLLER_MANAGER_TEST_ARGS=--kube-api-qps 77",
	"SCHEDULER_TEST_ARGS=--kube-api-burst=88",
	"KUBELET_TEST_ARGS=--serialize-image-pulls=false",
	"KUBEPROXY_TEST_ARGS=--kube-api-burst=66",
	"ETCD_EXTRA_ARGS=--enable-pprof",
	"MAX_PODS_PER_NODE=55",
	"ENABLE_APISERVER_ADVANCED_AUDIT=true",
	"ADVANCED_AUDIT_LOG_MODE=batch",
}

// tester writes what it finds in the artifacts. It then waits until the test has
// noted what the model holds, and has removed the file $2.
const tester = `#!/bin/sh -e
cd "$ARTIFACTS"
on() { unit=$1; shift; "$1" exec -m "$KUBETEST2_COVEN_MODEL" --unit "$unit" -- sh -ec "$2"; }
for program in kube-apiserver kube-controller-manager kube-scheduler etcd; do
	on master/0 "$1" "tr '\\0' '\\n' </proc/\$(pgrep -of '^[^ ]*$program ')/cmdline" >$program.txt
done
for program in kubelet kube-proxy; do
	on worker/0 "$1" "tr '\\0' '\\n' </proc/\$(pgrep -of '^[^ ]*$program ')/cmdline" >$program.txt
done
on worker/0 "$1" "curl -sSf --noproxy 127.0.0.1 http://127.0.0.1:10249/configz" >proxy-config.txt
on master/0 "$1" "head -n 1 /var/log/kubernetes/audit/audit.log" >audit.txt
kubectl get --raw /api/v1/nodes/worker-0/proxy/configz >kubelet-config.txt
kubectl get nodes -o jsonpath='{range .items[*]}{.metadata.name} {.metadata.labels.job} {.metadata.labels.pool} {.spec.taints[*].key}{"\n"}{end}' >nodes.txt
kubectl get node worker-0 -o jsonpath='{.spec.podCIDR}' >subnet.txt
touch "$2"
while [ -e "$2" ]; do sleep 0.2; done
`

func TestTranslatedJobRunsWithItsFlags(t *testing.T) {
	m, dir := harness.New(t), t.TempDir()
	artifacts, pause := filepath.Join(dir, "artifacts"), filepath.Join(dir, "pause")
	harness.Must(t, os.WriteFile(filepath.Join(dir, "kubetest2-tester-flags"), []byte(tester), 0o700))

	ctx, cancel := context.WithTimeout(t.Context(), harness.Patience)
	defer cancel()
	bin := filepath.Join(harness.Top, "bin")
	cmd := exec.CommandContext(ctx, filepath.Join(bin, "kubetest2-coven"),
		"--up", "--test=flags", "--down", "--model", "default", "--payload", harness.Payload.Dir, "--", filepath.Join(bin, "coven"), pause)
	cmd.Dir, cmd.Env = dir, append(m.Command(ctx).Env, job...)
	cmd.Env = append(cmd.Env, "ARTIFACTS="+artifacts, "PATH="+dir+":"+os.Getenv("PATH"))
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
	var output strings.Builder
	cmd.Stdout, cmd.Stderr = &output, &output
	harness.Must(t, cmd.Start())
	ended := make(chan error, 1)
	go func() { ended <- cmd.Wait() }()

	for paused := false; !paused; {
		select {
		case err := <-ended:
			logProxies(t, artifacts)
			t.Fatalf("the deployer ended before the tester did: %v\n%s", err, &output)
		case <-time.After(200 * time.Millisecond):
			_, err := os.Stat(pause)
			paused = err == nil
		}
	}
	footprint, err := sandbox.Snapshot(m.Home)
	harness.Must(t, os.Remove(pause))
	if err := <-ended; err != nil {
		t.Fatalf("%v\n%s", err, &output)
	}
	t.Log(&output)
	harness.Must(t, err)
	harness.Contains(t, output.String(), "NODE_SIZE: ", "APISERVER_TEST_ARGS: --secure-port: ")

	read := func(name string) string {
		data, err := os.ReadFile(filepath.Join(artifacts, name))
		if err != nil {
			t.Error(err)
		}
		return string(data)
	}
	const gate = "--feature-gates=ContextualLogging=false\n"
	for name, parts := range map[string][]string{
		"kube-apiserver.txt": {
			gate, "--v=3\n", "--max-requests-inflight=321\n", "--secure-port=6443\n", "--runtime-config=autoscaling/v1=false\n",
			",PodNodeSelector\n", "--service-cluster-ip-range=10.0.0.0/16\n", "--audit-log-mode=batch\n",
		},
		"kube-controller-manager.txt": {gate, "--v=2\n", "--kube-api-qps=77\n"},
		"kube-scheduler.txt":          {gate, "--v=2\n", "--kube-api-burst=88\n"},
		"etcd.txt":                    {"--enable-pprof=true\n"},
		"kubelet.txt":                 {"--v=2\n", "--serialize-image-pulls=false\n"},
		"kube-proxy.txt":              {"--v=2\n"},
		"kubelet-config.txt":          {`"maxPods":55`, `"clusterDomain":"job.test"`, `"ContextualLogging":false`, `"serializeImagePulls":false`},
		"audit.txt":                   {`"level":"Metadata"`},
		"nodes.txt":                   {"master-0 all  node-role.kubernetes.io/control-plane\nworker-0 all nodes dedicated\n"},
		"subnet.txt":                  {"10.64."},
		"junit_runner.xml":            {`failures="0" tests="3"`, `name="Up"`, `name="Test"`, `name="Down"`},
		"cluster-logs/summary.txt":    {"worker/0"},
	} {
		if err := harness.Has(read(name), parts...); err != nil {
			t.Errorf("%s: %v", name, err)
		}
	}
	// kube-proxy's versions differ in the capitals of these fields.
	if err := harness.Has(strings.ToLower(read("proxy-config.txt")), `"mode":"iptables"`, `"burst":66`, `"contextuallogging":false`); err != nil {
		t.Error(err)
	}
	var metadata map[string]string
	harness.Must(t, json.Unmarshal([]byte(read("metadata.json")), &metadata))
	harness.Equal(t, "the version in metadata.json", metadata["job-version"], harness.Payload.Kubernetes)

	leaks, err := footprint.Leaks()
	harness.Must(t, err)
	harness.Equal(t, "what Down left", strings.Join(leaks, "\n"), "")
	if _, err := os.Stat(m.Dir()); err == nil {
		t.Errorf("Down left %s", m.Dir())
	}
}

// logProxies shows from the dump why kube-proxy fails, which the deploy sees only as DNS that stays down.
func logProxies(t *testing.T, artifacts string) {
	t.Helper()
	logs, err := filepath.Glob(filepath.Join(artifacts, "cluster-logs", "units", "*", "pods", "*kube-proxy*", "*", "*.log"))
	harness.Must(t, err)
	for _, path := range logs {
		data, err := os.ReadFile(path)
		harness.Must(t, err)
		t.Logf("%s:\n%s", path, data[max(0, len(data)-1500):])
	}
}
