package network

import (
	"context"
	"fmt"
	"slices"

	"github.com/containernetworking/cni/libcni"
	"github.com/containernetworking/cni/pkg/invoke"
	current "github.com/containernetworking/cni/pkg/types/100"
	"github.com/google/nftables/userdata"
)

const (
	portmapPlugin = "portmap"
	// portmapChain has rules for every sandbox with a host port, each with the sandbox's ID as its comment.
	portmapChain = "masquerading"
	portMappings = "portMappings"
)

// HostPorts finds running pods whose host ports have lost their rules, as when
// a firewall is reloaded. The runtime writes those only as a pod starts.
// The zero value is ready, and it is for one goroutine at a time.
type HostPorts struct {
	// intactAt is the last generation of the ruleset at which no host port was missing.
	intactAt uint32
}

// Plan returns the changes that bring the host ports back. live lists the IDs of the running sandboxes.
func (h *HostPorts) Plan(ctx context.Context, live func(context.Context) ([]string, error)) ([]Change, error) {
	generation := rulesetGeneration()
	if generation != 0 && generation == h.intactAt {
		return nil, nil
	}
	changes, err := system.planHostPorts(ctx, live)
	if err == nil && len(changes) == 0 {
		h.intactAt = generation
	}
	return changes, err
}

// planHostPorts reads the cache, then the rules, then the sandboxes. In that
// order a pod that starts or stops meanwhile is not taken for one without rules.
func (p paths) planHostPorts(ctx context.Context, live func(context.Context) ([]string, error)) ([]Change, error) {
	attachments, err := p.attachments()
	if err != nil {
		return nil, err
	}
	attachments = slices.DeleteFunc(attachments, func(a *libcni.NetworkAttachment) bool {
		ports, _ := a.CapabilityArgs[portMappings].([]any)
		return len(ports) == 0 || !isNamespace(a.NetNS)
	})
	if len(attachments) == 0 {
		return nil, nil
	}
	served, err := servedSandboxes()
	if err != nil {
		return nil, err
	}
	var lost []lostPorts
	for _, a := range attachments {
		result, err := p.cachedResult(a)
		if err != nil {
			return nil, fmt.Errorf("cannot read the addresses of sandbox %.12s: %w", a.ContainerID, err)
		}
		// portmap adds rules for each address that it is given, even if they are there.
		result.IPs = slices.DeleteFunc(result.IPs, func(ip *current.IPConfig) bool {
			return served[sandboxFamily{a.ContainerID, familyOf(toAddr(ip.Address.IP))}]
		})
		if len(result.IPs) > 0 {
			lost = append(lost, lostPorts{a, result})
		}
	}
	if len(lost) == 0 {
		return nil, nil
	}
	running, err := live(ctx)
	if err != nil {
		return nil, fmt.Errorf("cannot list the running pod sandboxes: %w", err)
	}
	var changes []Change
	for _, l := range lost {
		if id := l.attachment.ContainerID; slices.Contains(running, id) {
			changes = append(changes, change(fmt.Sprintf("restore the host ports of sandbox %.12s", id), func(ctx context.Context) error {
				return p.restoreHostPorts(ctx, l, live)
			}))
		}
	}
	return changes, nil
}

// lostPorts is a sandbox, with those of its addresses that have no rules.
type lostPorts struct {
	attachment *libcni.NetworkAttachment
	result     *current.Result
}

type sandboxFamily struct {
	sandbox string
	family  family
}

// servedSandboxes tells in which families each sandbox has portmap's rules.
func servedSandboxes() (map[sandboxFamily]bool, error) {
	served := map[sandboxFamily]bool{}
	for _, f := range kernelFamilies() {
		rules, err := listRules(f, portmapTable, portmapChain)
		if err != nil {
			return nil, err
		}
		for _, r := range rules {
			sandbox, _ := userdata.GetString(r.UserData, userdata.TypeComment)
			served[sandboxFamily{sandbox, f}] = true
		}
	}
	return served, nil
}

// cachedResult is what the plugins told the runtime when the sandbox started. It is empty if the sandbox has just stopped.
func (p paths) cachedResult(a *libcni.NetworkAttachment) (*current.Result, error) {
	list, err := parseConflist(a.Config)
	if err != nil {
		return nil, err
	}
	result, err := p.cni().GetNetworkListCachedResult(list, &libcni.RuntimeConf{ContainerID: a.ContainerID, IfName: a.IfName})
	if err != nil || result == nil {
		return new(current.Result), err
	}
	return current.GetResult(result)
}

func (p paths) restoreHostPorts(ctx context.Context, lost lostPorts, live func(context.Context) ([]string, error)) error {
	ctx, cancel := context.WithTimeout(ctx, commandTimeout)
	defer cancel()
	a := lost.attachment
	config, err := portmapConfig(a, lost.result)
	if err != nil {
		return err
	}
	plugin, err := invoke.FindInPath(portmapPlugin, []string{p.bin})
	if err != nil {
		return err
	}
	// libcni's own call would replace the runtime's cached result with this one plugin's.
	call := func(verb string) error {
		args := &invoke.Args{Command: verb, ContainerID: a.ContainerID, NetNS: a.NetNS, IfName: a.IfName, PluginArgs: a.CniArgs, Path: p.bin}
		return invoke.ExecPluginWithoutResult(ctx, plugin, config, args, nil)
	}
	if err := call("ADD"); err != nil {
		return err
	}
	// If the pod has stopped meanwhile, delete the rules again, or they would take the port from the next pod.
	if running, err := live(ctx); err != nil || slices.Contains(running, a.ContainerID) {
		return err
	}
	return call("DEL")
}

// portmapConfig is what the runtime gave portmap when the sandbox started, but for the addresses in result.
func portmapConfig(a *libcni.NetworkAttachment, result *current.Result) ([]byte, error) {
	list, err := parseConflist(a.Config)
	if err != nil {
		return nil, err
	}
	i := slices.IndexFunc(list.Plugins, func(c *libcni.PluginConfig) bool { return c.Network.Type == portmapPlugin })
	if i < 0 {
		return nil, fmt.Errorf("its network has no plugin %s", portmapPlugin)
	}
	previous, err := result.GetAsVersion(list.CNIVersion)
	if err != nil {
		return nil, err
	}
	config, err := libcni.InjectConf(list.Plugins[i], map[string]any{
		"name": list.Name, "cniVersion": list.CNIVersion, "prevResult": previous,
		"runtimeConfig": map[string]any{portMappings: a.CapabilityArgs[portMappings]},
	})
	if err != nil {
		return nil, err
	}
	return config.Bytes, nil
}
