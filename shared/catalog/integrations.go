package catalog

import (
	"fmt"
	"regexp"
)

// The names of the options that let other programs take a part of Coven's work.
const (
	OptCRISocket            = "cri-socket"
	OptCloudProvider        = "cloud-provider"
	OptExtraManifests       = "extra-manifests"
	OptProxyMode            = "proxy-mode"
	OptProxyNft             = "proxy-nft"
	OptAllowPublicAddresses = "allow-public-addresses"
)

// The values of the proxy-nft option.
const (
	HostNft    = "host"
	PayloadNft = "payload"
)

// ExternalCloud is the value of cloud-provider for a cloud controller that the operator brings.
const ExternalCloud = "external"

// ProxyMode is the kind of rules by which kube-proxy carries Services.
type ProxyMode string

// The values of the proxy-mode option.
const (
	NFTables ProxyMode = "nftables"
	IPTables ProxyMode = "iptables"
)

var criSocket = Option{
	Name: OptCRISocket,
	Description: "Socket of a container runtime that the machines already run, such as /run/crio/crio.sock. " +
		"Coven then runs no containerd of its own there.",
	parse: into(ParseCRISocket, func(s *Settings, v string) { s.CRISocket = v }),
	Fixed: "the nodes' pods and images are in the runtime that they have",
}

var integrationOptions = []Option{
	{
		Name:        OptCloudProvider,
		Description: "Set it to external if a cloud controller manager initializes the nodes. Give that in " + OptExtraManifests + ".",
		parse:       into(parseCloudProvider, func(s *Settings, v bool) { s.ExternalCloud = v }),
		Fixed:       "a cloud controller initializes a node only as it registers",
	},
	{
		Name: OptExtraManifests,
		Description: "Kubernetes objects to keep in the cluster, as YAML documents. One that is taken out is deleted, unless data would go with it. " +
			"Each option " + SetPrefix + "NAME holds a further set that changes by itself; under Juju the resource " + ManifestsResource + " has those.",
		parse:  secret(ParseManifests),
		Secret: true,
	},
	{
		Name:        OptProxyMode,
		Description: "How kube-proxy carries Services: nftables or iptables.",
		Default:     string(NFTables),
		parse:       into(parseProxyMode, func(s *Settings, v ProxyMode) { s.ProxyMode = v }),
	},
	{
		Name:        OptProxyNft,
		Description: "Which nft kube-proxy runs: host for each machine's own, or payload for the one in its image. Two versions of nft on one machine can crash each other.",
		Default:     HostNft,
		Before:      new(PayloadNft),
		parse:       into(parseProxyNft, func(s *Settings, v bool) { s.HostNft = v }),
	},
	{
		Name:        OptAllowPublicAddresses,
		Description: "Whether a new node may have a public address. The pod network runs between the nodes' addresses, and is not encrypted.",
		Default:     "false",
		parse:       into(ParseBool, func(s *Settings, v bool) { s.AllowPublicAddresses = v }),
	},
}

// A socket's address holds 107 bytes.
var socketPath = regexp.MustCompile(`^(?:unix://)?(/[A-Za-z0-9_.@+/-]{0,105}[A-Za-z0-9_])$`)

// ParseCRISocket returns the socket's path, or "" for Coven's own containerd.
func ParseCRISocket(s string) (string, error) {
	if s == "" {
		return "", nil
	}
	match := socketPath.FindStringSubmatch(s)
	if match == nil {
		return "", fmt.Errorf("%q is not a socket's path; write the like of /run/crio/crio.sock, in at most 107 letters, digits and _.@+/-", s)
	}
	return match[1], nil
}

// parseCloudProvider reports whether the provider is external.
func parseCloudProvider(s string) (bool, error) {
	if s != "" && s != ExternalCloud {
		return false, fmt.Errorf("%q is not valid, since Kubernetes has no cloud provider built in; give %s, or leave it empty", s, ExternalCloud)
	}
	return s == ExternalCloud, nil
}

func parseProxyMode(s string) (ProxyMode, error) {
	if mode := ProxyMode(s); mode != NFTables && mode != IPTables {
		return mode, fmt.Errorf("%q is not a mode that Coven runs; give %s or %s", s, NFTables, IPTables)
	}
	return ProxyMode(s), nil
}

// parseProxyNft reports whether kube-proxy runs the host's nft.
func parseProxyNft(s string) (bool, error) {
	if s != HostNft && s != PayloadNft {
		return false, fmt.Errorf("%q is not valid; give %s or %s", s, HostNft, PayloadNft)
	}
	return s == HostNft, nil
}
