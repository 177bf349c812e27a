// Package kubeadm uses the payload's kubeadm as a generator of files. It gives
// it an explicit configuration and a clean environment, and never lets it touch
// the machine or the cluster.
package kubeadm

import (
	"net/netip"
	"slices"

	"coven/shared/catalog"
	"coven/shared/payload"
	"coven/shared/spec"
)

// Paths and addresses that kubeadm's output and Coven's units agree on.
const (
	Dir          = "/etc/kubernetes"
	PKIDir       = Dir + "/pki"
	ManifestsDir = Dir + "/manifests"
	EtcdDataDir  = "/var/lib/etcd"
	// EtcdMarker names the cluster whose data Coven put in the folder.
	EtcdMarker = EtcdDataDir + "/member/coven-cluster.json"
	CRISocket  = "/run/containerd/containerd.sock"
	// ProxyPort is where each node's API proxy listens, on loopback.
	ProxyPort = 6444
)

// ProxyAddress is how every node reaches the API.
func ProxyAddress() string {
	return netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, 0, 0, 1}), ProxyPort).String()
}

const apiVersion = "kubeadm.k8s.io/v1beta4"

type typeMeta struct {
	APIVersion string `json:"apiVersion"`
	Kind       string `json:"kind"`
}

// Config is all that kubeadm is told.
type Config struct {
	Init    InitConfiguration
	Cluster ClusterConfiguration
	Kubelet *KubeletConfiguration `json:",omitempty"`
}

// InitConfiguration is the part of kubeadm's configuration that is the node's own.
type InitConfiguration struct {
	typeMeta
	LocalAPIEndpoint struct {
		AdvertiseAddress netip.Addr `json:"advertiseAddress"`
		BindPort         int        `json:"bindPort"`
	} `json:"localAPIEndpoint"`
	NodeRegistration struct {
		Name      string `json:"name"`
		CRISocket string `json:"criSocket"`
	} `json:"nodeRegistration"`
	Patches struct {
		Directory string `json:"directory"`
	} `json:"patches"`
}

// ClusterConfiguration is the part that all nodes share.
type ClusterConfiguration struct {
	typeMeta
	ClusterName          string `json:"clusterName"`
	KubernetesVersion    string `json:"kubernetesVersion"`
	ControlPlaneEndpoint string `json:"controlPlaneEndpoint"`
	CertificatesDir      string `json:"certificatesDir"`
	EncryptionAlgorithm  string `json:"encryptionAlgorithm"`
	ImageRepository      string `json:"imageRepository"`
	Networking           struct {
		PodSubnet     string `json:"podSubnet"`
		ServiceSubnet string `json:"serviceSubnet"`
		DNSDomain     string `json:"dnsDomain"`
	} `json:"networking"`
	DNS struct {
		ImageTag string `json:"imageTag"`
	} `json:"dns"`
	Etcd struct {
		Local struct {
			Component
			ImageTag string `json:"imageTag"`
			DataDir  string `json:"dataDir"`
		} `json:"local"`
	} `json:"etcd"`
	APIServer struct {
		Component
		CertSANs []string `json:"certSANs"`
	} `json:"apiServer"`
	ControllerManager Component `json:"controllerManager"`
	Scheduler         Component `json:"scheduler"`
}

// Component is a control-plane program's settings.
type Component struct {
	ExtraArgs    []Arg    `json:"extraArgs,omitempty"`
	ExtraVolumes []Volume `json:"extraVolumes,omitempty"`
}

// Volume is a file or folder of the machine in a static pod.
type Volume struct {
	Name      string `json:"name"`
	HostPath  string `json:"hostPath"`
	MountPath string `json:"mountPath"`
	ReadOnly  bool   `json:"readOnly,omitempty"`
	PathType  string `json:"pathType"`
}

// Arg is a flag, without its dashes.
type Arg struct {
	Name  string `json:"name"`
	Value string `json:"value"`
}

// New configures kubeadm for one node.
func New(model string, c spec.Cluster, m payload.Manifest, node string, address netip.Addr) Config {
	var cfg Config
	init, cluster := &cfg.Init, &cfg.Cluster
	init.typeMeta = typeMeta{apiVersion, "InitConfiguration"}
	init.LocalAPIEndpoint.AdvertiseAddress = address
	init.LocalAPIEndpoint.BindPort = catalog.APIServerPort
	init.NodeRegistration.Name = node
	init.NodeRegistration.CRISocket = "unix://" + CRISocket

	cluster.typeMeta = typeMeta{apiVersion, "ClusterConfiguration"}
	cluster.ClusterName = model
	cluster.KubernetesVersion = m.Kubernetes
	cluster.ControlPlaneEndpoint = ProxyAddress()
	cluster.CertificatesDir = PKIDir
	cluster.EncryptionAlgorithm = "ECDSA-P256"
	cluster.ImageRepository = payload.Repository
	// The control plane needs no further pod range, and learns a further Service range from its ServiceCIDR.
	cluster.Networking.PodSubnet = c.PodRanges.Primary().String()
	cluster.Networking.ServiceSubnet = c.ServiceRanges.Primary().String()
	cluster.Networking.DNSDomain = c.DNSDomain
	cluster.DNS.ImageTag = m.CoreDNS
	cluster.Etcd.Local.ImageTag = m.Etcd
	cluster.Etcd.Local.DataDir = EtcdDataDir
	cluster.APIServer.CertSANs = slices.Concat([]string{"localhost"}, c.ExtraSANs)
	if c.APIEndpoint.Host != "" {
		cluster.APIServer.CertSANs = append(cluster.APIServer.CertSANs, c.APIEndpoint.Host)
	}
	if c.APIVIP.IsValid() {
		cluster.APIServer.CertSANs = append(cluster.APIServer.CertSANs, c.APIVIP.String())
	}
	cluster.APIServer.ExtraArgs = []Arg{
		{"enable-bootstrap-token-auth", "false"},
		// Without this, open watches delay the API server's shutdown by a minute.
		{"shutdown-send-retry-after", "true"},
		// Masters sign the kubelets' serving certificates, so they can be verified.
		{"kubelet-certificate-authority", PKIDir + "/ca.crt"},
	}
	cluster.ControllerManager.ExtraArgs = []Arg{
		// A node's subnet is part of its grant.
		{"allocate-node-cidrs", "false"},
		{"controllers", "*"},
	}
	return cfg
}

// On returns the configuration for a node whose runtime is at that endpoint.
func (c Config) On(endpoint string) Config {
	c.Init.NodeRegistration.CRISocket = endpoint
	return c
}

// KubeletConfiguration holds the kubelet's settings that differ from kubeadm's.
type KubeletConfiguration struct {
	typeMeta
	ClusterDNS                  []netip.Addr      `json:"clusterDNS"`
	ClusterDomain               string            `json:"clusterDomain"`
	ResolvConf                  string            `json:"resolvConf"`
	TLSCertFile                 string            `json:"tlsCertFile"`
	TLSPrivateKeyFile           string            `json:"tlsPrivateKeyFile"`
	RegisterWithTaints          []catalog.Taint   `json:"registerWithTaints,omitempty"`
	FailSwapOn                  bool              `json:"failSwapOn"`
	FailCgroupV1                *bool             `json:"failCgroupV1,omitempty"`
	EvictionHard                map[string]string `json:"evictionHard,omitempty"`
	ImageGCHighThresholdPercent int               `json:"imageGCHighThresholdPercent,omitempty"`
	CrashLoopBackOff            struct {
		MaxContainerRestartPeriod string `json:"maxContainerRestartPeriod,omitempty"`
	} `json:"crashLoopBackOff"`
}

// NewKubelet starts a kubelet configuration.
func NewKubelet() *KubeletConfiguration {
	return &KubeletConfiguration{typeMeta: typeMeta{"kubelet.config.k8s.io/v1beta1", "KubeletConfiguration"}}
}
