package node

import (
	"encoding/json"
	"fmt"
	"maps"
	"net/netip"

	jsonpatch "gopkg.in/evanphx/json-patch.v4"
	"sigs.k8s.io/yaml"

	"coven/shared/catalog"
	"coven/shared/host"
	"coven/shared/ledger"
	"coven/shared/network"
	"coven/shared/node/kubeadm"
	"coven/shared/payload"
	"coven/shared/relation"
	"coven/shared/spec"
)

// kubeletFiles is the content of the kubelet's files on the machine. A missing file has no bytes.
type kubeletFiles struct{ config, cpuCheckpoint, memoryCheckpoint []byte }

// kubeletPlan is how to bring a machine to a configuration of its kubelet.
type kubeletPlan struct {
	config host.File
	// drain is why the node must be drained first. It is empty if no drain is needed.
	drain string
	// stale lists the checkpoints that the kubelet would refuse to start with.
	stale []string
}

// planKubeletConfig decides on the kubelet's configuration, from kubeadm's output and the options.
func planKubeletConfig(generated []byte, o spec.Kubelet, f Facts, installed kubeletFiles) (plan kubeletPlan, err error) {
	if plan.config, err = RenderKubeletConfig(generated, o, f); err == nil {
		plan.drain, plan.stale, err = comparePlacement(plan.config.Data, installed)
	}
	return plan, err
}

// planResolver returns the path of the resolv.conf from which pods get the machine's
// name servers. If the machine has none that suits pods, it also returns the file to write there.
func planResolver(r network.Resolver, subnet netip.Prefix) (path string, own []host.File) {
	if r.Path != "" {
		return r.Path, nil
	}
	if r.Text == "" {
		// CoreDNS does not start without a server to forward to. This is the last
		// address of the node's own subnet, which is never a pod's: a query fails
		// without leaving the cluster, and cannot loop.
		r.Text = "nameserver " + network.UnusedAddress(subnet).String() + "\n"
	}
	return ownResolver, []host.File{host.Public(ownResolver, []byte(r.Text))}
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
// say nothing of this node, and deleting the node's images would not improve them.
func containerEviction() map[string]string {
	return map[string]string{"memory.available": "100Mi", "nodefs.available": "200Mi", "imagefs.available": "200Mi"}
}

// KubeletJob has kubeadm generate a kubelet's config.yaml, before the options are merged in.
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

// RenderKubeletConfig merges the profile, and then the other options, into what kubeadm generated.
func RenderKubeletConfig(generated []byte, o spec.Kubelet, f Facts) (host.File, error) {
	config, err := yaml.YAMLToJSON(generated)
	merge := func(patch []byte) {
		if err == nil {
			config, err = jsonpatch.MergePatch(config, patch)
		}
	}
	if o.Profile.Hardens() {
		// The type has only strings, numbers and booleans, so it always marshals.
		defaults, _ := json.Marshal(kubeletDefaultsFor(o, f.Size))
		merge(defaults)
	}
	if len(o.FeatureGates) > 0 {
		// A map of booleans always marshals.
		gates, _ := json.Marshal(map[string]catalog.Switches{"featureGates": o.FeatureGates})
		merge(gates)
	}
	if o.CRISocket != "" {
		// A map of strings always marshals.
		endpoint, _ := json.Marshal(map[string]string{"containerRuntimeEndpoint": runtimeAt(o.CRISocket).Endpoint()})
		merge(endpoint)
	}
	if !betaGateOn(o, "KubeletCrashLoopBackOffMax") {
		merge([]byte(`{"crashLoopBackOff": {"maxContainerRestartPeriod": null}}`))
	}
	if o.RefusesRemoved {
		// By default the kubelet would let a removed user in for five more minutes.
		merge([]byte(`{"authorization": {"webhook": {"cacheAuthorizedTTL": "5s"}}}`))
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
	return host.Config(KubeletConfig, config), nil
}

// betaGateOn reports whether the options leave on a beta gate of the kubelet. It refuses the settings of one that is off.
func betaGateOn(o spec.Kubelet, name string) bool {
	config := struct{ FeatureGates map[string]bool }{maps.Clone(o.FeatureGates)}
	if len(o.Config) > 0 {
		// The option was checked against the kubelet's type, and its gates are added to the others.
		_ = json.Unmarshal(o.Config.JSON(), &config)
	}
	gates := catalog.Switches{}
	maps.Copy(gates, config.FeatureGates)
	for _, f := range o.Flags {
		if f.Name == "feature-gates" {
			// The kubelet itself refuses a list that cannot be read, which fails the rollout.
			given, _ := catalog.ParseFeatureGates(f.Value)
			maps.Copy(gates, given)
		}
	}
	for _, gate := range []string{name, "AllBeta"} {
		if on, set := gates[gate]; set {
			return on
		}
	}
	return true
}
