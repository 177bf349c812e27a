package build

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"time"

	"coven/shared/payload"
)

// kubeadm is given these sentinel values, which then become placeholders. They are valid but reserved, so no
// upstream text contains them.
const (
	sentinelServiceRange = "198.18.0.0/16"
	sentinelDNSAddress   = "198.18.0.10" // kubeadm takes the tenth address of the range
	sentinelPodRange     = "198.19.0.0/16"
	sentinelDNSDomain    = "domain.sentinel.invalid"
	sentinelEndpoint     = "api.sentinel.invalid:6443"
	sentinelNodeAddress  = "192.0.2.1"
	sentinelNodeName     = "node.sentinel.invalid"
)

const kubeadmTimeout = time.Minute

// addon is a template that the payload's kubeadm prints.
type addon struct {
	// Name is kubeadm's name for it.
	Name   string
	Config kubeadmConfig
	Swaps  []swap
}

// swap turns a value that kubeadm was given into a placeholder.
type swap struct{ Sentinel, Placeholder string }

type kubeadmConfig struct {
	Init    initConfiguration
	Cluster clusterConfiguration
}

type initConfiguration struct {
	APIVersion       string `json:"apiVersion"`
	Kind             string `json:"kind"`
	LocalAPIEndpoint struct {
		AdvertiseAddress string `json:"advertiseAddress"`
	} `json:"localAPIEndpoint"`
	NodeRegistration struct {
		Name      string `json:"name"`
		CRISocket string `json:"criSocket"`
	} `json:"nodeRegistration"`
}

type clusterConfiguration struct {
	APIVersion           string `json:"apiVersion"`
	Kind                 string `json:"kind"`
	KubernetesVersion    string `json:"kubernetesVersion"`
	ImageRepository      string `json:"imageRepository"`
	ControlPlaneEndpoint string `json:"controlPlaneEndpoint"`
	DNS                  struct {
		ImageTag string `json:"imageTag"`
	} `json:"dns"`
	Networking struct {
		DNSDomain     string `json:"dnsDomain"`
		PodSubnet     string `json:"podSubnet"`
		ServiceSubnet string `json:"serviceSubnet"`
	} `json:"networking"`
}

// sentinelConfig sets everything that kubeadm would otherwise look up on the
// build host or on the network.
func sentinelConfig(m payload.Manifest) kubeadmConfig {
	const apiVersion = "kubeadm.k8s.io/v1beta4"
	c := kubeadmConfig{
		Init: initConfiguration{APIVersion: apiVersion, Kind: "InitConfiguration"},
		Cluster: clusterConfiguration{
			APIVersion:           apiVersion,
			Kind:                 "ClusterConfiguration",
			KubernetesVersion:    m.Kubernetes,
			ImageRepository:      payload.Repository,
			ControlPlaneEndpoint: sentinelEndpoint,
		},
	}
	c.Init.LocalAPIEndpoint.AdvertiseAddress = sentinelNodeAddress
	c.Init.NodeRegistration.Name = sentinelNodeName
	c.Init.NodeRegistration.CRISocket = "unix:///sentinel.invalid/cri.sock"
	c.Cluster.DNS.ImageTag = m.CoreDNS
	c.Cluster.Networking.DNSDomain = sentinelDNSDomain
	c.Cluster.Networking.PodSubnet = sentinelPodRange
	c.Cluster.Networking.ServiceSubnet = sentinelServiceRange
	return c
}

func corednsAddon(m payload.Manifest) *addon {
	return &addon{Name: "coredns", Config: sentinelConfig(m), Swaps: []swap{
		{sentinelDNSAddress, payload.PlaceholderDNSAddress},
		{sentinelDNSDomain, payload.PlaceholderDNSDomain},
		{payload.ImageName("coredns", m.CoreDNS), payload.PlaceholderCoreDNSImage},
	}}
}

func kubeProxyAddon(m payload.Manifest) *addon {
	return &addon{Name: "kube-proxy", Config: sentinelConfig(m), Swaps: []swap{
		{sentinelPodRange, payload.PlaceholderPodRange},
		{"https://" + sentinelEndpoint, payload.PlaceholderAPIServer},
		{payload.ImageName("kube-proxy", m.Kubernetes), payload.PlaceholderKubeProxyImage},
	}}
}

func (a addon) write(ctx context.Context, kubeadm, dst string) error {
	printed, err := a.print(ctx, kubeadm, dst+".config")
	if err != nil {
		return err
	}
	template, err := a.withPlaceholders(printed)
	if err != nil {
		return err
	}
	return os.WriteFile(dst, []byte(template), 0o644)
}

func (a addon) print(ctx context.Context, kubeadm, configPath string) (string, error) {
	initDoc, err := json.Marshal(a.Config.Init)
	if err != nil {
		return "", err
	}
	clusterDoc, err := json.Marshal(a.Config.Cluster)
	if err != nil {
		return "", err
	}
	if err := os.WriteFile(configPath, fmt.Appendf(nil, "---\n%s\n---\n%s\n", initDoc, clusterDoc), 0o644); err != nil {
		return "", err
	}
	ctx, cancel := context.WithTimeout(ctx, kubeadmTimeout)
	defer cancel()
	cmd := exec.CommandContext(ctx, kubeadm, "init", "phase", "addon", a.Name, "--print-manifest", "--config", configPath)
	// kubeadm copies proxy variables from its environment into the manifests.
	cmd.Env = []string{}
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("kubeadm failed: %w: %s", err, bytes.TrimSpace(stderr.Bytes()))
	}
	return string(out), nil
}

// withPlaceholders fails when a new kubeadm drops a value or uses one in a new
// place, since the template would then be wrong for every cluster.
func (a addon) withPlaceholders(text string) (string, error) {
	for _, s := range a.Swaps {
		if !strings.Contains(text, s.Sentinel) {
			return "", fmt.Errorf("kubeadm's manifest lacks %s, which becomes %s; adapt Coven to this Kubernetes version", s.Sentinel, s.Placeholder)
		}
		text = strings.ReplaceAll(text, s.Sentinel, s.Placeholder)
	}
	for _, trace := range []string{"sentinel.invalid", "198.18.", "198.19.", sentinelNodeAddress} {
		if strings.Contains(text, trace) {
			return "", fmt.Errorf("kubeadm's manifest holds %q, which has no placeholder; adapt Coven to this Kubernetes version", trace)
		}
	}
	return text, nil
}
