package metallb

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/validate/content"
	"sigs.k8s.io/yaml"

	"coven/templates/addon"
)

const (
	bgpPort = 179
	// holdTime has a router drop a dead node's routes within ten seconds.
	holdTime = "9s"
	// BGP allows no other hold times.
	minHoldTime, maxHoldTime = 3 * time.Second, 65535 * time.Second

	peerExample = "[{address: 192.168.1.1, asn: 64512, local-asn: 64513}]"
)

// peer is an entry of the option for BGP peers.
type peer struct {
	Address        string `json:"address"`
	ASN            uint32 `json:"asn"`
	LocalASN       uint32 `json:"local-asn"`
	Port           uint16 `json:"port"`
	HoldTime       string `json:"hold-time"`
	PasswordSecret string `json:"password-secret"`
	// Password is read only to be refused.
	Password json.RawMessage `json:"password"`
}

type peerSpec struct {
	Address        string    `json:"peerAddress"`
	ASN            uint32    `json:"peerASN"`
	LocalASN       uint32    `json:"myASN"`
	Port           uint16    `json:"peerPort"`
	HoldTime       string    `json:"holdTime"`
	PasswordSecret secretRef `json:"passwordSecret,omitzero"`
}

type secretRef struct {
	Name string `json:"name"`
}

func peerObjects(value string) (change addon.Change, err error) {
	var peers []peer
	if err := yaml.UnmarshalStrict([]byte(value), &peers); err != nil {
		if _, key, unknown := strings.Cut(err.Error(), "unknown field "); unknown {
			return change, fmt.Errorf("a peer has no key %s; use address, asn, local-asn, port, hold-time and password-secret", key)
		}
		return change, errors.New("it is not a list of peers, or a number in it is not valid; write one like " + peerExample)
	}
	for i, p := range peers {
		spec, err := p.spec()
		switch {
		case err != nil:
			return addon.Change{}, fmt.Errorf("peer %d: %w", i+1, err)
		case slices.ContainsFunc(peers[:i], func(other peer) bool { return other.Address == p.Address }):
			return addon.Change{}, fmt.Errorf("peer %d: %s is listed twice; keep one", i+1, p.Address)
		}
		change.Objects = append(change.Objects, resource("v1beta2", "BGPPeer", poolName+"-"+p.Address, spec))
	}
	if len(peers) == 0 {
		return change, errors.New("it lists no peer; give some, or make it empty")
	}
	change.Objects = append(change.Objects, resource("v1beta1", "BGPAdvertisement", poolName, advertisementSpec{[]string{poolName}}))
	return change, nil
}

func (p peer) spec() (s peerSpec, err error) {
	address, _ := netip.ParseAddr(p.Address)
	hold, err := time.ParseDuration(cmp.Or(p.HoldTime, holdTime))
	switch {
	case p.Password != nil:
		return s, fmt.Errorf("every unit can read this option, so it takes no password; put that in a Secret of type kubernetes.io/basic-auth in the namespace %s, and name it in password-secret", Namespace)
	case !address.Is4() || !usable.Contains(address) && !address.IsLinkLocalUnicast():
		return s, fmt.Errorf("address %q is not a router's IPv4 address; write peers like %s", p.Address, peerExample)
	case p.ASN == 0 || p.LocalASN == 0:
		return s, errors.New("it needs asn, the router's AS number, and local-asn, the cluster's")
	case err != nil || hold < minHoldTime || hold > maxHoldTime:
		return s, fmt.Errorf("hold-time %q is not one that BGP allows; write 3s or more, like 90s", p.HoldTime)
	case p.PasswordSecret != "" && len(content.IsDNS1123Subdomain(p.PasswordSecret)) > 0:
		return s, errors.New("password-secret is not the name of a Secret; use lower-case letters, digits, '-' and '.'")
	}
	return peerSpec{p.Address, p.ASN, p.LocalASN, cmp.Or(p.Port, bgpPort), hold.String(), secretRef{p.PasswordSecret}}, nil
}
