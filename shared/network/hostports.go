package network

import (
	"context"
	"fmt"
	"slices"

	"github.com/containernetworking/cni/libcni"
	"github.com/containernetworking/cni/pkg/invoke"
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
	rules, err := listRules(portmapTable, portmapChain)
	if err != nil {
		return nil, err
	}
	served := map[string]bool{}
	for _, r := range rules {
		sandbox, _ := userdata.GetString(r.UserData, userdata.TypeComment)
		served[sandbox] = true
	}
	lost := slices.DeleteFunc(attachments, func(a *libcni.NetworkAttachment) bool {
		ports, _ := a.CapabilityArgs[portMappings].([]any)
		return len(ports) == 0 || served[a.ContainerID] || !isNamespace(a.NetNS)
	})
	if len(lost) == 0 {
		return nil, nil
	}
	running, err := live(ctx)
	if err != nil {
		return nil, fmt.Errorf("cannot list the running pod sandboxes: %w", err)
	}
	var changes []Change
	for _, a := range lost {
		if slices.Contains(running, a.ContainerID) {
			changes = append(changes, change(fmt.Sprintf("restore the host ports of sandbox %.12s", a.ContainerID), func(ctx context.Context) error {
				return p.restoreHostPorts(ctx, a, live)
			}))
		}
	}
	return changes, nil
}

func (p paths) restoreHostPorts(ctx context.Context, a *libcni.NetworkAttachment, live func(context.Context) ([]string, error)) error {
	ctx, cancel := context.WithTimeout(ctx, commandTimeout)
	defer cancel()
	config, err := p.portmapConfig(a)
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

// portmapConfig is what the runtime gave portmap when the sandbox started.
func (p paths) portmapConfig(a *libcni.NetworkAttachment) ([]byte, error) {
	list, err := parseConflist(a.Config)
	if err != nil {
		return nil, err
	}
	i := slices.IndexFunc(list.Plugins, func(c *libcni.PluginConfig) bool { return c.Network.Type == portmapPlugin })
	if i < 0 {
		return nil, fmt.Errorf("its network has no plugin %s", portmapPlugin)
	}
	result, err := p.cni().GetNetworkListCachedResult(list, &libcni.RuntimeConf{ContainerID: a.ContainerID, IfName: a.IfName})
	if err != nil {
		return nil, err
	}
	config, err := libcni.InjectConf(list.Plugins[i], map[string]any{
		"name": list.Name, "cniVersion": list.CNIVersion, "prevResult": result,
		"runtimeConfig": map[string]any{portMappings: a.CapabilityArgs[portMappings]},
	})
	if err != nil {
		return nil, err
	}
	return config.Bytes, nil
}
