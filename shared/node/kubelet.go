package node

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"os"

	jsonpatch "gopkg.in/evanphx/json-patch.v4"
	"sigs.k8s.io/yaml"

	"coven/shared/agent"
	"coven/shared/agent/phase"
	"coven/shared/catalog"
	"coven/shared/health"
	"coven/shared/host"
	"coven/shared/ledger"
	"coven/shared/network"
	"coven/shared/node/kubeadm"
	"coven/shared/payload"
	"coven/shared/relation"
	"coven/shared/spec"
)

const (
	kubeletDir        = "/var/lib/kubelet"
	kubeletKubeconfig = kubeadm.Dir + "/kubelet.conf"
	servingCert       = kubeletDir + "/pki/kubelet.crt"
	servingKey        = kubeletDir + "/pki/kubelet.key"
	ownResolver       = kubeletDir + "/resolv.conf"
	caPath            = kubeadm.PKIDir + "/ca.crt"
	// KubeletConfig is the kubelet's configuration file.
	KubeletConfig = kubeletDir + "/config.yaml"
)

const codeNoResolver health.Code = "no-resolver"

// KubeletStart is the phase that runs the kubelet.
func (n *Node) KubeletStart() phase.Phase {
	return phase.Phase{Name: "kubelet-start", Summary: "Start the kubelet", Phases: []phase.Phase{
		{Name: "credentials", Summary: "Have a master sign the kubelet's certificates", Run: n.credentials, Renders: true},
		{Name: "sysctl", Summary: "Keep the kernel settings of the sysctl option", Run: n.sysctls, Renders: true},
		{Name: "limits", Summary: "Raise the kernel's limits that are too low for a full node", Run: raiseLimits, NonBlocking: true},
		{Name: "config", Summary: "Generate the kubelet's configuration", Run: n.kubeletConfig, Renders: true},
		{Name: "service", Summary: "Run the kubelet", Run: n.kubelet, Renders: true},
		gracefulShutdown(),
	}}
}

func kubeletSettings(role catalog.Role, control relation.ControlBag, f Facts, resolver string) *kubeadm.KubeletConfiguration {
	k := kubeadm.NewKubelet()
	k.ClusterDNS, k.ClusterDomain = []netip.Addr{control.DNSAddress}, control.DNSDomain
	k.ResolvConf = resolver
	k.TLSCertFile, k.TLSPrivateKeyFile = servingCert, servingKey
	k.RegisterWithTaints = []catalog.Taint{{Key: catalog.UnmarkedTaint, Effect: "NoSchedule"}}
	if f.CgroupV1 {
		k.FailCgroupV1 = new(false)
	}
	if f.Container {
		k.EvictionHard = containerEviction()
		k.ImageGCHighThresholdPercent = 100
	}
	if role == catalog.Master {
		// The API server exits while etcd has no quorum. By default the kubelet
		// would then keep it down for up to five minutes after quorum is back.
		k.CrashLoopBackOff.MaxContainerRestartPeriod = "10s"
	}
	return k
}

// containerEviction is for a machine whose disk is its host's: percentages of that
// say nothing of this node, and deleting the node's images would not mend them.
func containerEviction() map[string]string {
	return map[string]string{"memory.available": "100Mi", "nodefs.available": "200Mi", "imagefs.available": "200Mi"}
}

// KubeletJob has kubeadm generate a kubelet's config.yaml, as it is before the options.
func KubeletJob(model string, c spec.Cluster, pl *payload.Payload, self ledger.Grant, control relation.ControlBag, f Facts, resolver string) kubeadm.Job {
	cfg := kubeadm.New(model, c, pl.Manifest, self.Node, self.Address)
	cfg.Kubelet = kubeletSettings(self.Role, control, f, resolver)
	return kubeadm.Job{
		Kubeadm: pl.Path("bin/kubeadm"),
		Config:  cfg,
		Phases:  []string{"kubelet-start"},
		// kubeadm insists on rotation through the API; here the agent renews. It
		// would also name the CA in its staging folder.
		Patches: kubeadm.Files{"kubeletconfiguration+merge.json": []byte(
			`{"rotateCertificates": false, "authentication": {"x509": {"clientCAFile": "` + caPath + `"}}}`,
		)},
	}
}

// RenderKubeletConfig merges the options into what kubeadm generated.
func RenderKubeletConfig(generated []byte, o spec.Kubelet) (host.File, error) {
	config, err := yaml.YAMLToJSON(generated)
	merge := func(patch []byte) {
		if err == nil {
			config, err = jsonpatch.MergePatch(config, patch)
		}
	}
	if len(o.FeatureGates) > 0 {
		// Names and booleans can always be written.
		gates, _ := json.Marshal(map[string]catalog.Switches{"featureGates": o.FeatureGates})
		merge(gates)
	}
	if o.CRISocket != "" {
		// A text can always be written.
		endpoint, _ := json.Marshal(map[string]string{"containerRuntimeEndpoint": runtimeAt(o.CRISocket).Endpoint()})
		merge(endpoint)
	}
	if !allowsRestartPeriod(o) {
		merge([]byte(`{"crashLoopBackOff": {"maxContainerRestartPeriod": null}}`))
	}
	if len(o.Config) > 0 {
		merge(o.Config.JSON())
	}
	if err == nil {
		config, err = yaml.JSONToYAML(config)
	}
	if err != nil {
		return host.File{}, fmt.Errorf("cannot render the kubelet's configuration: %w", err)
	}
	return host.Public(KubeletConfig, config), nil
}

// allowsRestartPeriod reports whether the beta gate of maxContainerRestartPeriod is on.
// Without it the kubelet refuses the setting.
func allowsRestartPeriod(o spec.Kubelet) bool {
	config := struct{ FeatureGates map[string]bool }{maps.Clone(o.FeatureGates)}
	if len(o.Config) > 0 {
		// The option was checked against the kubelet's type, and its gates are added to the others.
		_ = json.Unmarshal(o.Config.JSON(), &config)
	}
	for _, gate := range []string{"KubeletCrashLoopBackOffMax", "AllBeta"} {
		if on, set := config.FeatureGates[gate]; set {
			return on
		}
	}
	return true
}

// installResolver returns the path of the resolv.conf from which pods get the machine's name servers.
func installResolver(p *phase.Pass) (string, error) {
	r, err := network.FindResolver()
	if err != nil {
		return "", err
	}
	if !r.Reachable {
		p.Report(health.Warning(codeNoResolver, "the machine has no resolver but a loopback stub or IPv6 servers, so pods cannot look up outside names").
			WithFix("name an IPv4 server in /etc/resolv.conf"))
	}
	if r.Path != "" {
		return r.Path, nil
	}
	if r.Text == "" {
		// CoreDNS does not start without a server to forward to. This is the last
		// address of the node's own subnet, which is never a pod's: a query fails
		// without leaving the cluster, and cannot loop.
		nowhere := p.Self.Subnet.Addr().As4()
		nowhere[3] = 255
		r.Text = "nameserver " + netip.AddrFrom4(nowhere).String() + "\n"
	}
	return ownResolver, p.Write(host.Public(ownResolver, []byte(r.Text)))
}

func (n *Node) kubeletConfig(ctx context.Context, p *phase.Pass) error {
	control, err := agent.Control(p)
	if err != nil {
		return err
	}
	pl, err := OpenPayload(p.Setup.Node)
	if err != nil {
		return err
	}
	resolver, err := installResolver(p)
	if err != nil {
		return err
	}
	job := KubeletJob(p.View.Model, p.Cluster, pl, p.Self, control, n.Facts(), resolver)
	job.Config = job.Config.On(n.CRI().Endpoint())
	files, err := n.kubeletStage.Files(ctx, job, p.DryRun)
	if err != nil {
		return err
	}
	if files["config.yaml"] == nil {
		return errors.New("kubeadm wrote no config.yaml for the kubelet")
	}
	// The kubelet watches the folder only if it is there; otherwise it polls slowly.
	if !host.Exists(kubeadm.ManifestsDir) {
		if err := p.Change("make "+kubeadm.ManifestsDir, func() error { return os.MkdirAll(kubeadm.ManifestsDir, 0o755) }); err != nil {
			return err
		}
	}
	config, err := RenderKubeletConfig(files["config.yaml"], p.Spec.Kubelet(p.Self.Unit.App()))
	if err != nil {
		return err
	}
	return installKubeletConfig(p, config)
}

func installKubeletConfig(p *phase.Pass, config host.File) error {
	drain, stale, err := upheaval(config.Data, p.Read)
	if err != nil {
		return err
	}
	if drain != "" {
		p.Effects.Drain = drain
	}
	// The checkpoints go first: once the file is new, nothing tells what changed.
	if err := p.Remove(stale...); err != nil {
		return err
	}
	return p.Write(config)
}

// KubeletService returns the kubelet's service, and the files that it reads as it starts.
func KubeletService(self ledger.Grant, o spec.Kubelet) (s host.Service, inputs []string) {
	address := self.Address.String()
	s = host.Service{
		Name:        kubeletUnit,
		Description: "kubelet",
		After:       []string{containerdUnit, proxyUnit},
		// On a copy of this machine the kubelet would pass for this node.
		Prepare: []string{"--address", address},
		Command: []string{
			host.Bin("kubelet"), "--config", KubeletConfig, "--kubeconfig", kubeletKubeconfig,
			"--hostname-override", self.Node, "--node-ip", address,
		},
		Settings: []host.Setting{{Name: "Type", Value: "exec"}},
	}
	if o.CRISocket != "" {
		// With a runtime under any other name, the kubelet restarts until that is up.
		s.After = append(s.After, "crio.service")
	}
	if o.ExternalCloud {
		s.Command = append(s.Command, "--cloud-provider="+catalog.ExternalCloud)
	}
	for _, f := range o.Flags {
		s.Command = append(s.Command, f.String())
	}
	return s, []string{KubeletConfig, kubeletKubeconfig, servingCert, servingKey, caPath}
}

func (n *Node) kubelet(ctx context.Context, p *phase.Pass) error {
	service, inputs := KubeletService(p.Self, p.Spec.Kubelet(p.Self.Unit.App()))
	return n.keep(ctx, p, service, "kubelet", inputs...)
}
