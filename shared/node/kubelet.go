package node

import (
	"context"
	"errors"
	"net/netip"
	"os"

	"coven/shared/agent"
	"coven/shared/agent/phase"
	"coven/shared/catalog"
	"coven/shared/host"
	"coven/shared/network"
	"coven/shared/node/kubeadm"
	"coven/shared/relation"
	"coven/shared/spec"
)

const (
	kubeletPort       = 10250
	kubeletDir        = "/var/lib/kubelet"
	kubeletKubeconfig = kubeadm.Dir + "/kubelet.conf"
	servingCert       = kubeletDir + "/pki/kubelet.crt"
	servingKey        = kubeletDir + "/pki/kubelet.key"
	emptyResolver     = kubeletDir + "/resolv.conf"
	caPath            = kubeadm.PKIDir + "/ca.crt"
	// KubeletConfig is the kubelet's configuration file.
	KubeletConfig = kubeletDir + "/config.yaml"
)

// KubeletStart is the phase that runs the kubelet.
func (n *Node) KubeletStart() phase.Phase {
	return phase.Phase{Name: "kubelet-start", Summary: "Start the kubelet", Phases: []phase.Phase{
		{Name: "credentials", Summary: "Have a master sign the kubelet's certificates", Run: n.credentials, Renders: true},
		{Name: "config", Summary: "Generate the kubelet's configuration", Run: n.kubeletConfig, Renders: true},
		{Name: "service", Summary: "Run the kubelet", Run: n.kubelet, Renders: true},
	}}
}

func kubeletSettings(role catalog.Role, control relation.ControlBag, pool spec.Pool, f facts, resolver string) *kubeadm.KubeletConfiguration {
	k := kubeadm.NewKubelet()
	k.ClusterDNS, k.ClusterDomain = []netip.Addr{control.DNSAddress}, control.DNSDomain
	k.ResolvConf = resolver
	k.TLSCertFile, k.TLSPrivateKeyFile = servingCert, servingKey
	k.RegisterWithTaints = pool.Taints
	if f.cgroupV1 {
		k.FailCgroupV1 = new(false)
	}
	if f.container {
		// The disk is the host's: its percentages say nothing of this node, and
		// deleting the node's images would not mend them.
		k.EvictionHard = map[string]string{"memory.available": "100Mi", "nodefs.available": "200Mi", "imagefs.available": "200Mi"}
		k.ImageGCHighThresholdPercent = 100
	}
	if role == catalog.Master {
		// The API server exits while etcd has no quorum. By default the kubelet
		// would then keep it down for up to five minutes after quorum is back.
		k.CrashLoopBackOff.MaxContainerRestartPeriod = "10s"
	}
	return k
}

func (n *Node) kubeletConfig(ctx context.Context, p *phase.Pass) error {
	control, err := agent.Control(p)
	if err != nil {
		return err
	}
	pl, err := Payload(p.Setup.Node)
	if err != nil {
		return err
	}
	resolver, err := network.Resolver()
	if err != nil {
		return err
	}
	if resolver == "" {
		resolver = emptyResolver
		p.Warn("the machine has no resolver but a loopback stub, so pods cannot look up outside names; name a server in /etc/resolv.conf")
		// CoreDNS does not start without a server to forward to. This is the last
		// address of the node's own subnet, which is never a pod's: a query fails
		// without leaving the cluster, and cannot loop.
		nowhere := p.Self.Subnet.Addr().As4()
		nowhere[3] = 255
		if err := p.Write(host.Public(resolver, []byte("nameserver "+netip.AddrFrom4(nowhere).String()+"\n"))); err != nil {
			return err
		}
	}
	cfg := kubeadm.New(p.View.Model, p.Cluster, pl.Manifest, p.Self.Node, p.Self.Address)
	cfg.Kubelet = kubeletSettings(n.Role, control, p.Spec.Pool(p.Self.Unit.App()), observeFacts(), resolver)
	files, err := n.kubeletStage.Files(ctx, kubeadm.Job{
		Kubeadm: pl.Path("bin/kubeadm"),
		Config:  cfg,
		Phases:  []string{"kubelet-start"},
		// kubeadm insists on rotation through the API; here the agent renews. It
		// would also name the CA in its staging folder.
		Patches: kubeadm.Files{"kubeletconfiguration+merge.json": []byte(
			`{"rotateCertificates": false, "authentication": {"x509": {"clientCAFile": "` + caPath + `"}}}`,
		)},
	}, p.DryRun)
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
	return p.Write(host.Public(KubeletConfig, files["config.yaml"]))
}

func (n *Node) kubelet(ctx context.Context, p *phase.Pass) error {
	address := p.Self.Address.String()
	return n.keep(ctx, p, host.Service{
		Name:        kubeletUnit,
		Description: "kubelet",
		After:       []string{containerdUnit, proxyUnit},
		// On a copy of this machine the kubelet would pass for this node.
		Prepare: []string{"--address", address},
		Command: []string{
			host.Bin("kubelet"), "--config", KubeletConfig, "--kubeconfig", kubeletKubeconfig,
			"--hostname-override", p.Self.Node, "--node-ip", address,
		},
		Settings: []host.Setting{{Name: "Type", Value: "exec"}},
	}, "kubelet", KubeletConfig, kubeletKubeconfig, servingCert, servingKey, caPath)
}
