//go:build cluster

package options

import (
	"strings"
	"testing"

	h "coven/test/harness"
)

const (
	master, worker = "master/0", "worker/0"
	// gate is known to every component, and off by default.
	gate = "ContainerStopSignals"

	firstToken, secondToken = "first-3f9c1a7e5d", "second-8b2e6c4a0f"
)

const bundle = `applications:
  master:
    charm: coven-master
    num_units: 1
    options:
      enable-metrics: no
      api-extra-args: token-auth-file=/etc/kubernetes/extra/tokens.csv --max-requests-inflight=444
      controller-manager-extra-args: terminated-pod-gc-threshold=77
      scheduler-extra-args: "kube-api-qps=66 profiling=false"
      etcd-extra-args: quota-backend-bytes=3221225472
      proxy-extra-args: v=3
      proxy-extra-config: "{conntrack: {tcpEstablishedTimeout: 2h}}"
      kubelet-extra-config: "{maxPods: 55}"
      feature-gates: ` + gate + `=true
      runtime-config: resource.k8s.io/v1beta2=true
      disable-admission-plugins: DefaultTolerationSeconds
      extra-files: |
        tokens.csv: |
          ` + firstToken + `,alice,1001
      audit-policy: |
        apiVersion: audit.k8s.io/v1
        kind: Policy
        rules:
          - level: Metadata
            namespaces: [default]
            resources: [{resources: [secrets]}]
  worker:
    charm: coven-worker
    num_units: 1
    options:
      kubelet-extra-args: 'provider-id="test://a b/$(HOME)%n"'
      kubelet-extra-config: |
        maxPods: 44
        evictionHard: {memory.available: 123Mi}
      sysctl: "{net.core.somaxconn: 5000}"
relations:
  - [master, worker]
`

func TestMain(m *testing.M) { h.Main(m) }

func TestOptions(t *testing.T) {
	m := h.Deploy(t, h.File(t, "options.yaml", bundle))
	s := startServers(t, m)
	// These only look, so that one fault does not hide the next.
	for _, part := range []struct {
		name string
		run  func(*testing.T, *h.Model)
	}{
		{"flags reach the programs", flagsReachPrograms},
		{"the kubelets have their configuration", kubeletsAreConfigured},
		{"an API is turned on", servesExtraAPI},
		{"Secrets are ciphertext in etcd, and audited", encryptsAndAudits},
		{"what Coven owns is refused", refusesOwned},
	} {
		t.Run(part.name, func(t *testing.T) { part.run(t, m) })
	}
	h.Step(t, "mirrors, sysctls, taints and patches restart nothing", m, s.changesWithoutRestart)
	h.Step(t, "only pulls take the proxy", m, s.pullsThroughProxy)
	h.Step(t, "the API server's options restart only it", m, s.changesAPIServer)
	h.Step(t, "the CPU manager's policy changes", m, changesCPUPolicy)
	h.Step(t, "no secret is shown", m, showsNoSecret)
	h.Step(t, "reset options leave nothing", m, resets)
	h.Step(t, "a value that the kernel refuses is taken back", m, stopsAtBadSysctl)
}

// config sets options. Each value passes through a file, as a secret one must.
func config(t *testing.T, m *h.Model, app string, options ...string) {
	t.Helper()
	args := []string{"config", app, "--no-prompt", "--timeout", "4m"}
	for _, option := range options {
		name, value, _ := strings.Cut(option, "=")
		args = append(args, name+"=@"+h.File(t, name, value))
	}
	m.Run(t, args...)
}

// pids lists the process IDs of programs on a unit, so that a restart shows.
func pids(t *testing.T, m *h.Model, unit string, programs ...string) string {
	t.Helper()
	return m.Sh(t, unit, "for p in "+strings.Join(programs, " ")+`; do printf '%s ' $p; pidof $p; done`)
}

// procFile reads a list, such as cmdline, of a running program. Each item has a line.
func procFile(t *testing.T, m *h.Model, unit, program, file string) string {
	t.Helper()
	return m.Sh(t, unit, `tr '\0' '\n' </proc/$(pidof `+program+`)/`+file) + "\n"
}

func lacks(t *testing.T, what, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if strings.Contains(text, part) {
			t.Errorf("%s has %q", what, part)
		}
	}
}

func refusesOwned(t *testing.T, m *h.Model) {
	for option, reason := range map[string]string{
		"etcd-extra-args=data-dir=/srv":                         "stays where the cluster was founded",
		"api-extra-args=service-cluster-ip-range=10.9.0.0/24":   "set by pod-cidr and service-cidr",
		"api-extra-args=encryption-provider-config=/etc/mine":   "the key that the masters keep and rotate",
		"kubelet-extra-config={tlsCertFile: /etc/mine}":         "Coven makes and renews",
		"kubelet-extra-config={maxpods: 3}":                     `unknown field "maxpods"`,
		"service-cidr=10.9.0.0/24":                              "cannot change once the cluster is founded",
		"https_proxy=http://user:password@proxy.invalid:3128/x": "is a secret",
	} {
		r := m.Try(nil, "config", "master", option)
		if r.Code == 0 || !strings.Contains(r.Stderr, reason) {
			t.Errorf("%s: exit status %d, and no %q in:\n%s", option, r.Code, reason, r.Output())
		}
	}
}

func showsNoSecret(t *testing.T, m *h.Model) {
	key := m.Sh(t, master, `sed 's/.*"secret":"\([^"]*\)".*/\1/' /etc/kubernetes/options/encryption.json`)
	h.Equal(t, "length of the key in base64", len(key), 44)
	controlPlane := []string{firstToken, secondToken, webhookToken, key}
	secrets := append([]string{registryPassword, proxyPasswordStart}, controlPlane...)
	lacks(t, "the options", m.Run(t, "config", "master"), secrets...)
	lacks(t, "the status", m.Run(t, "status", "--format", "json"), secrets...)
	lacks(t, "kube-system", m.Kubectl(t, "get", "-n", "kube-system", "configmaps,pods", "-o", "json"), secrets...)
	for _, unit := range []string{master, worker} {
		lacks(t, unit+"'s journal and processes", m.Sh(t, unit, "journalctl -o cat; ps axww; systemctl show containerd"), secrets...)
		h.Equal(t, unit+"'s secrets that others may read", m.Sh(t, unit,
			"find /etc/kubernetes -type f -perm /077 ! -name '*.crt'"), "")
	}
	held := m.Sh(t, worker, "cat /var/lib/coven/worker/vault/*")
	h.Contains(t, held, registryPassword)
	lacks(t, "the worker's vault", held, controlPlane...)
}

func resets(t *testing.T, m *h.Model) {
	m.Run(t, "config", "master", "--no-prompt", "--timeout", "4m", "--reset",
		"api-extra-args,extra-files,audit-policy,audit-webhook-config,custom_registries,https_proxy,no_proxy,addon-patches")
	h.Equal(t, "the control plane's files", m.Sh(t, master, "ls /etc/kubernetes/options"), "admission.json\naudit-policy.json\nauthentication.json\nencryption.json")
	for _, unit := range []string{master, worker} {
		h.Equal(t, unit+"'s files for pulls", m.Sh(t, unit, "find /etc/kubernetes -path '*/registries/*' ! -path '*/registries/localhost*' -o -name containerd.env"), "")
		lacks(t, unit+"'s containerd", procFile(t, m, unit, "containerd", "environ"), "PROXY")
	}
	h.Eventually(t, func() error { return h.Is("the user of a withdrawn token", userOf(t, m, secondToken), "Unauthorized") })
	h.Eventually(t, func() error { return h.Is("CoreDNS's label", coreDNSTeam(t, m), "") })
	h.Equal(t, "the Secret", m.Kubectl(t, "get", "secret", "plain", "-o", "go-template={{.data.word | base64decode}}"), secretWord)
}
