package node

import (
	"cmp"
	"context"
	"errors"
	"net/netip"
	"os"
	"path/filepath"

	"coven/shared/agent"
	"coven/shared/agent/api"
	"coven/shared/agent/phase"
	"coven/shared/catalog"
	"coven/shared/health"
	"coven/shared/host"
	"coven/shared/ledger"
	"coven/shared/network"
	"coven/shared/node/kubeadm"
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

// Kubelet configures and runs the kubelet.
type Kubelet struct {
	Self *agent.Identity
	// Sign signs the kubelet's certificates. If it is nil, a master is asked.
	Sign        api.Signer
	Credentials *agent.Credentials
	Services    *agent.Services
	Facts       func() Facts

	stage kubeadm.Stage
}

func kubeletStagePath(role catalog.Role) string {
	return filepath.Join(api.StateDir(role), "staging", "kubelet.json")
}

// kubeletHasRun reports whether a kubelet of Coven's ever ran on the machine.
func kubeletHasRun(role catalog.Role) bool {
	return host.Exists(kubeletStagePath(role)) && host.Exists(kubeletDir+"/pods")
}

// Phase starts the kubelet, and restarts it when its inputs change.
func (k *Kubelet) Phase() phase.Phase {
	return phase.Phase{Name: "kubelet-start", Summary: "Start the kubelet", Phases: []phase.Phase{
		{Name: "credentials", Summary: "Have a master sign the kubelet's certificates", Run: k.credentials, Renders: true},
		{Name: "sysctl", Summary: "Keep the kernel settings of the sysctl option", Run: applySysctls, Renders: true},
		{Name: "limits", Summary: "Raise the kernel's limits that are too low for a full node", Run: raiseLimits, NonBlocking: true},
		{Name: "config", Summary: "Generate the kubelet's configuration", Run: k.configure, Renders: true},
		headroom(k.Credentials),
		{Name: "service", Summary: "Run the kubelet", Run: k.run, Renders: true},
		gracefulShutdown(),
		podCredentials(),
		{Name: "file-modes", Summary: "Keep the node's configuration, etcd's data and the audit log from all but root", Run: restrictFiles, NonBlocking: true},
	}}
}

func (k *Kubelet) credentials(ctx context.Context, p *phase.Pass) error {
	sign := k.Sign
	if sign == nil {
		sign = k.Self.Client.Signer(p.View)
	}
	client, err := k.Credentials.Renew(ctx, p, api.KubeletClient, sign)
	if err != nil {
		return err
	}
	serving, err := k.Credentials.Renew(ctx, p, api.KubeletServing, sign)
	if err != nil {
		return err
	}
	kubeconfig, err := client.Kubeconfig(p.View.Model, kubeadm.ProxyAddress())
	if err != nil {
		return err
	}
	// On a master the control plane's certificates include this file.
	if p.Self.Role != catalog.Master {
		if err := p.Write(host.Public(caPath, []byte(client.CA))); err != nil {
			return err
		}
	}
	return p.Write(
		host.Secret(kubeletKubeconfig, kubeconfig),
		host.Secret(servingKey, []byte(serving.Key)),
		host.Public(servingCert, []byte(serving.Certificate)),
	)
}

func (k *Kubelet) configure(ctx context.Context, p *phase.Pass) error {
	generated, err := k.generate(ctx, p)
	if err != nil {
		return err
	}
	installed := kubeletFiles{config: p.Read(KubeletConfig), cpuCheckpoint: p.Read(cpuCheckpoint), memoryCheckpoint: p.Read(memoryCheckpoint)}
	plan, err := planKubeletConfig(generated, p.Spec.Kubelet(p.Self.Unit.App()), k.Facts(), installed)
	if err != nil {
		return err
	}
	// The kubelet watches the folder only if it is there; otherwise it polls slowly.
	if !host.Exists(kubeadm.ManifestsDir) {
		if err := p.Change("make "+kubeadm.ManifestsDir, func() error { return os.MkdirAll(kubeadm.ManifestsDir, 0o755) }); err != nil {
			return err
		}
	}
	p.Effects.Drain = cmp.Or(plan.drain, p.Effects.Drain)
	// The checkpoints go first: once the configuration is replaced, nothing shows what changed.
	if err := p.Remove(plan.stale...); err != nil {
		return err
	}
	return p.Write(plan.config)
}

// generate installs the pods' resolv.conf, and returns kubeadm's configuration for the kubelet.
func (k *Kubelet) generate(ctx context.Context, p *phase.Pass) ([]byte, error) {
	control, err := agent.Control(p)
	if err != nil {
		return nil, err
	}
	pl, err := OpenPayload(p.Setup.Node)
	if err != nil {
		return nil, err
	}
	found, err := network.FindResolver(p.Cluster.DualStack())
	if err != nil {
		return nil, err
	}
	if !found.Reachable {
		p.Report(health.Warning(codeNoResolver, "the machine has no resolver but a loopback stub or IPv6 servers, so pods cannot look up outside names").
			WithFix("name an IPv4 server in /etc/resolv.conf"))
	}
	resolver, own := planResolver(found, p.Self.Subnet)
	if err := p.Write(own...); err != nil {
		return nil, err
	}
	job := KubeletJob(p.View.Model, p.Cluster, pl, p.Self, control, k.Facts(), resolver)
	job.Config = job.Config.On(runtimeOf(p).Endpoint())
	files, err := k.stage.Files(ctx, job, p.DryRun)
	if err != nil {
		return nil, err
	}
	if files["config.yaml"] == nil {
		return nil, errors.New("kubeadm wrote no config.yaml for the kubelet")
	}
	return files["config.yaml"], nil
}

// KubeletService returns the kubelet's service, and the files that it reads as it starts. Only a dual-stack node has address6.
func KubeletService(self ledger.Grant, address6 netip.Addr, o spec.Kubelet) (s host.Service, inputs []string) {
	address := self.Address.String()
	// On a copy of this machine the kubelet would pass for this node.
	nodeIP, prepare := address, []string{"--address", address}
	if address6.IsValid() {
		nodeIP, prepare = address+","+address6.String(), append(prepare, "--"+flagForwardIPv6)
	}
	s = host.Service{
		Name:        kubeletUnit,
		Description: "kubelet",
		After:       []string{containerdUnit, proxyUnit},
		Prepare:     prepare,
		Command: []string{
			host.Bin("kubelet"), "--config", KubeletConfig, "--kubeconfig", kubeletKubeconfig,
			"--hostname-override", self.Node, "--node-ip", nodeIP,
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

func (k *Kubelet) run(ctx context.Context, p *phase.Pass) error {
	// A kubelet that has just started deletes no pod until it reaches an API server, so on a lone master it could not replace etcd.
	if p.Trial && p.Results.ReplacingEtcd && !p.DryRun {
		return nil
	}
	var address6 netip.Addr
	if p.Cluster.DualStack() {
		if address6 = address6Of(p); !address6.IsValid() {
			return health.Waiting("", "the kubelet waits for phase network/ipv6 to find the node's IPv6 address").Because(codeNoIPv6)
		}
	}
	service, inputs := KubeletService(p.Self, address6, p.Spec.Kubelet(p.Self.Unit.App()))
	return keepService(ctx, p, k.Services, service, "kubelet", inputs...)
}
