package enforcer

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"strings"
	"time"

	"github.com/containernetworking/cni/pkg/skel"
	cnitypes "github.com/containernetworking/cni/pkg/types"
	current "github.com/containernetworking/cni/pkg/types/100"
	"github.com/containernetworking/cni/pkg/version"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
	"k8s.io/apimachinery/pkg/types"

	"coven/shared/network"
	"coven/shared/waiting"
)

// RunPlugin is the main function of the CNI plugin. It comes last in the chain. A pod's
// containers start only after it has returned, and it returns only once their rules are loaded.
func RunPlugin(ctx context.Context) {
	skel.PluginMainFuncs(skel.CNIFuncs{
		Add:   func(args *skel.CmdArgs) error { return add(ctx, args) },
		Check: func(*skel.CmdArgs) error { return nil },
		Del: func(args *skel.CmdArgs) error {
			// If this fails, the next pod to get the address replaces its rules before it starts.
			_, _ = detachCall.send(ctx, Sandbox{ID: args.ContainerID})
			return nil
		},
	}, version.PluginSupports("1.0.0"), "Holds a new pod until its NetworkPolicies are in force")
}

var errNoBridge = errors.New("this plugin must follow the bridge plugin")

func newAttachRequest(s network.Sandbox) (attachRequest, error) {
	if s.Result == nil {
		return attachRequest{}, errNoBridge
	}
	// The bridge plugin lists the bridge, the node's end of the veth pair, and the pod's end.
	result, err := current.GetResult(s.Result)
	if err != nil || len(result.Interfaces) < 3 {
		return attachRequest{}, cmp.Or(err, errNoBridge)
	}
	r := attachRequest{Sandbox: Sandbox{ID: s.ID}, Link: result.Interfaces[1].Name}
	for _, arg := range s.Args {
		switch name, value := arg[0], arg[1]; name {
		case "K8S_POD_NAMESPACE":
			r.Sandbox.Namespace = value
		case "K8S_POD_NAME":
			r.Sandbox.Name = value
		case "K8S_POD_UID":
			r.Sandbox.UID = types.UID(value)
		}
	}
	for _, ip := range result.IPs {
		address, _ := netip.AddrFromSlice(ip.Address.IP)
		r.Addresses = append(r.Addresses, address.Unmap())
	}
	return r, nil
}

func add(ctx context.Context, args *skel.CmdArgs) error {
	var conf cnitypes.NetConf
	if err := errors.Join(json.Unmarshal(args.StdinData, &conf), version.ParsePrevResult(&conf)); err != nil {
		return err
	}
	s := network.Sandbox{ID: args.ContainerID, Result: conf.PrevResult}
	for arg := range strings.SplitSeq(args.Args, ";") {
		name, value, _ := strings.Cut(arg, "=")
		s.Args = append(s.Args, [2]string{name, value})
	}
	r, err := newAttachRequest(s)
	if err != nil {
		return err
	}
	if err := attach(ctx, r); err != nil {
		return fmt.Errorf("cannot put the pod's NetworkPolicies in force: %w; see the unit's status", err)
	}
	for _, address := range r.Addresses {
		if err := forgetConnections(address); err != nil {
			return fmt.Errorf("cannot end the connections of the last holder of %s: %w", address, err)
		}
	}
	return cnitypes.PrintResult(conf.PrevResult, conf.CNIVersion)
}

// attach waits for a service that is still starting, as after a boot.
func attach(ctx context.Context, r attachRequest) error {
	const retry = 100 * time.Millisecond
	for start := time.Now(); ; {
		_, err := attachCall.send(ctx, r)
		if !errors.Is(err, ErrNoAnswer) || time.Since(start) > attachCall.timeout || !waiting.Sleep(ctx, retry) {
			return err
		}
	}
}

// forgetConnections deletes an address's conntrack entries. Packets of a known connection pass without being judged.
func forgetConnections(address netip.Addr) error {
	var filters []netlink.CustomConntrackFilter
	for _, field := range []netlink.ConntrackFilterType{netlink.ConntrackOrigSrcIP, netlink.ConntrackReplySrcIP} {
		filter := new(netlink.ConntrackFilter)
		if err := filter.AddIP(field, address.AsSlice()); err != nil {
			return err
		}
		filters = append(filters, filter)
	}
	family := netlink.InetFamily(unix.AF_INET6)
	if address.Is4() {
		family = unix.AF_INET
	}
	_, err := netlink.ConntrackDeleteFilters(netlink.ConntrackTable, family, filters...)
	return err
}
