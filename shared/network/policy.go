package network

import (
	"context"
	"encoding/json"
	"errors"
	"slices"

	"github.com/containernetworking/cni/libcni"
	"github.com/containernetworking/cni/pkg/types"

	"coven/shared/host"
)

// PolicyPlugin is the CNI plugin that holds each new pod until its NetworkPolicies are in force.
const PolicyPlugin = "coven-policy"

// HoldsPods reports whether the installed conflist has PolicyPlugin.
func HoldsPods() bool {
	var list conflist
	return json.Unmarshal(host.Content(ConfPath), &list) == nil && slices.ContainsFunc(list.Plugins, func(p plugin) bool { return p.Type == PolicyPlugin })
}

// FilterBridge has the packets between the pods of one node pass nftables. After a boot, pods can start before the agent has seen to that.
func FilterBridge(ctx context.Context) error {
	changes, err := planSysctls(Config{Policies: true})
	for _, c := range changes {
		err = errors.Join(err, c.Do(ctx))
	}
	return err
}

// Sandbox is a running sandbox, as a CNI plugin was or would have been told of it.
type Sandbox struct {
	ID string
	// Args is the runtime's pairs of names and values.
	Args   [][2]string
	Result types.Result
}

// RunningSandboxes reads the runtime's CNI cache. It leaves out a sandbox whose entry is damaged.
func RunningSandboxes() ([]Sandbox, error) {
	attachments, err := system.attachments()
	var running []Sandbox
	for _, a := range attachments {
		if list, err := parseConflist(a.Config); err == nil && isNamespace(a.NetNS) {
			if result, _ := system.cni().GetNetworkListCachedResult(list, &libcni.RuntimeConf{ContainerID: a.ContainerID, IfName: a.IfName}); result != nil {
				running = append(running, Sandbox{a.ContainerID, a.CniArgs, result})
			}
		}
	}
	return running, err
}
