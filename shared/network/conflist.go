package network

import (
	"context"
	"encoding/json"
	"fmt"
	"net/netip"
	"path/filepath"
	"time"

	"github.com/containernetworking/cni/libcni"
)

// cniVersion stays below 1.1.0, which adds two verbs that do not help here. The
// bridge plugin does not pass GC on to host-local, and STATUS makes containerd
// run every plugin each time that the kubelet polls it.
const cniVersion = "1.0.0"

// commandTimeout bounds a call to nft or to the CNI plugins.
const commandTimeout = 30 * time.Second

type conflist struct {
	CNIVersion string   `json:"cniVersion"`
	Name       string   `json:"name"`
	Plugins    []plugin `json:"plugins"`
}

type plugin struct {
	Type             string       `json:"type"`
	Bridge           string       `json:"bridge,omitempty"`
	MTU              int          `json:"mtu,omitempty"`
	IsDefaultGateway bool         `json:"isDefaultGateway,omitempty"`
	ForceAddress     bool         `json:"forceAddress,omitempty"`
	HairpinMode      bool         `json:"hairpinMode,omitempty"`
	IPAM             ipam         `json:"ipam,omitzero"`
	Backend          string       `json:"backend,omitempty"`
	ConditionsV6     []string     `json:"conditionsV6,omitempty"`
	Capabilities     capabilities `json:"capabilities,omitzero"`
}

type ipam struct {
	Type    string           `json:"type"`
	Ranges  [][]addressRange `json:"ranges"`
	DataDir string           `json:"dataDir"`
}

type addressRange struct {
	Subnet netip.Prefix `json:"subnet"`
}

type capabilities struct {
	PortMappings bool `json:"portMappings,omitempty"`
	Bandwidth    bool `json:"bandwidth,omitempty"`
}

// Conflist is the content of ConfPath. It does not depend on the peers. Backend
// none has no conflist, and is an error.
func Conflist(c Config) ([]byte, error) { return system.conflist(c) }

func (p paths) conflist(c Config) ([]byte, error) {
	if err := c.checkPods(); err != nil {
		return nil, fmt.Errorf("cannot make the CNI configuration: %w", err)
	}
	ranges := [][]addressRange{{{c.Subnet}}}
	var notLoopback []string
	if c.dualStack() {
		ranges = append(ranges, []addressRange{{c.Subnet6}})
		// The kernel sends no packet from ::1 to a pod. A call to "localhost" must be refused there at once, so that it tries 127.0.0.1.
		notLoopback = []string{"ip6", "daddr", "!=", "::1"}
	}
	list := conflist{
		CNIVersion: cniVersion,
		Name:       networkName,
		Plugins: []plugin{
			{
				Type:             "bridge",
				Bridge:           BridgeName,
				MTU:              c.MTU,
				IsDefaultGateway: true,
				ForceAddress:     true,
				// A pod reaches itself through a Service only if the bridge may send a frame back out of the port that it came in by.
				HairpinMode: true,
				IPAM:        ipam{Type: "host-local", Ranges: ranges, DataDir: p.ipamDir()},
			},
			{Type: portmapPlugin, Backend: "nftables", ConditionsV6: notLoopback, Capabilities: capabilities{PortMappings: true}},
			{Type: "bandwidth", Capabilities: capabilities{Bandwidth: true}},
		},
	}
	if c.HoldPods {
		list.Plugins = append(list.Plugins, plugin{Type: PolicyPlugin})
	}
	data, err := json.MarshalIndent(list, "", "  ")
	if err != nil {
		return nil, fmt.Errorf("cannot make the CNI configuration: %w", err)
	}
	return append(data, '\n'), nil
}

// Validate checks that every plugin of a conflist is in BinDir and speaks its
// version. It runs each of them, so call it before a write, not on every pass.
func Validate(ctx context.Context, conflist []byte) error { return system.validate(ctx, conflist) }

func (p paths) validate(ctx context.Context, conflist []byte) error {
	list, err := parseConflist(conflist)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, commandTimeout)
	defer cancel()
	// libcni validates the listed plugins, but not the ones that they delegate to.
	for _, listed := range list.Plugins {
		if name := listed.Network.IPAM.Type; name != "" {
			delegate, err := libcni.InjectConf(listed, map[string]any{"type": name})
			if err != nil {
				return fmt.Errorf("cannot read the CNI configuration: %w", err)
			}
			list.Plugins = append(list.Plugins, delegate)
		}
	}
	if _, err := p.cni().ValidateNetworkList(ctx, list); err != nil {
		return fmt.Errorf("cannot use the CNI configuration: %w; reinstall the payload's plugins in %s", err, p.bin)
	}
	return nil
}

func parseConflist(conflist []byte) (*libcni.NetworkConfigList, error) {
	list, err := libcni.ConfListFromBytes(conflist)
	if err != nil {
		return nil, fmt.Errorf("cannot read the CNI configuration: %w", err)
	}
	if len(list.Plugins) == 0 {
		return nil, fmt.Errorf("cannot read the CNI configuration: network %s has no plugins", list.Name)
	}
	return list, nil
}

func (p paths) cni() *libcni.CNIConfig {
	return libcni.NewCNIConfigWithCacheDir([]string{p.bin}, p.state, nil)
}

func (p paths) ipamDir() string { return filepath.Join(p.state, "networks") }
