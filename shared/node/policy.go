package node

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/netip"
	"runtime/debug"
	"slices"

	"github.com/go-logr/logr"
	"github.com/spf13/cobra"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"

	"coven/shared/agent"
	"coven/shared/agent/api"
	"coven/shared/agent/phase"
	"coven/shared/catalog"
	"coven/shared/health"
	"coven/shared/host"
	"coven/shared/ledger"
	"coven/shared/netpol"
	"coven/shared/netpol/enforcer"
	"coven/shared/network"
	"coven/shared/node/kubeadm"
	"coven/shared/version"
)

const (
	policyUnit    = "coven-network-policy.service"
	policyCommand = "network-policy"
	pluginCommand = "cni-plugin"
	pluginPath    = network.BinDir + "/" + network.PolicyPlugin

	codePolicyPending health.Code = "network-policy-pending"
	codePolicyStale   health.Code = "network-policy-stale"
	codePolicyFailed  health.Code = "network-policy-failed"
	codePolicyInvalid health.Code = "network-policy-invalid"
	codePolicyOther   health.Code = "network-policy-other-enforcer"
)

// Policies runs the service that enforces NetworkPolicies on the node. It is a service of
// its own, so pods start and policies change while the agent is down.
type Policies struct {
	Services    *agent.Services
	Credentials *agent.Credentials
	Settings    *agent.Settings
	Log         *slog.Logger
}

const policyPhase, cniPhase = "network-policy", "network/cni"

// enforcing goes by the newest spec, as the nodes' access to the API does. Switching the option restarts nothing, so it needs no turn.
func enforcing(p *phase.Pass) bool { return p.View.Spec.Cluster().EnforcesPolicies() }

// installPlugin reports whether the conflist is to have the plugin that holds new pods, and installs that.
// A node that runs pods already gets it only once the service works, so that pods keep starting until then.
func (ps *Policies) installPlugin(ctx context.Context, p *phase.Pass) (bool, error) {
	if !enforcing(p) || phase.Skips(ps.Settings.SkipPhases, policyPhase) {
		return false, nil
	}
	if host.Exists(network.ConfPath) && !network.HoldsPods() {
		// The check reports a service that does not answer.
		if status, _ := enforcer.ReadStatus(ctx); !status.Loaded {
			return false, nil
		}
	}
	script := fmt.Appendf(nil, "#!%s %s\n", host.Bin(ps.Services.Role.Agent()), pluginCommand)
	return true, p.Write(host.File{Path: pluginPath, Data: script, Mode: 0o755})
}

// switchOff is the phase that follows the conflist's. It comes early, since rules that
// no longer follow the API would close new pods for as long as a later phase is stuck.
func (ps *Policies) switchOff() phase.Phase {
	return phase.Phase{Name: "policy-off", Summary: "If NetworkPolicies are not to be enforced: remove their service and rules", NonBlocking: true, Run: func(ctx context.Context, p *phase.Pass) error {
		if enforcing(p) {
			return nil
		}
		return removePolicies(ctx, p, ps.Services.Systemd)
	}}
}

// Phase keeps the service running.
func (ps *Policies) Phase() phase.Phase {
	return phase.Phase{Name: policyPhase, Summary: "Run the service that enforces NetworkPolicies", Run: ps.run, NonBlocking: true}
}

func (ps *Policies) run(ctx context.Context, p *phase.Pass) error {
	if !enforcing(p) {
		return nil
	}
	command := []string{host.Bin(ps.Services.Role.Agent()), policyCommand, p.Self.Node}
	for _, subnet := range p.Self.Subnets() {
		command = append(command, subnet.String())
	}
	// A restart leaves the rules in force, so the service follows a refresh of the agent and a renewal at once.
	return keepService(ctx, p, ps.Services, host.Service{
		Name: policyUnit, Description: "enforces NetworkPolicies", After: []string{proxyUnit}, Command: command,
		Settings: []host.Setting{{Name: "Type", Value: "exec"}, {Name: "OOMScoreAdjust", Value: "-900"}, {Name: "X-Version", Value: version.Version}},
	}, "", kubeletKubeconfig)
}

// Check is the phase that reports whether the policies are in force.
func (ps *Policies) Check() phase.Phase {
	return phase.Phase{Name: "network-policy-check", Summary: "Check that the NetworkPolicies are in force", NonBlocking: true, Run: func(ctx context.Context, p *phase.Pass) error {
		if !enforcing(p) || phase.Skips(ps.Settings.SkipPhases, policyPhase) {
			return nil
		}
		status, err := enforcer.ReadStatus(ctx)
		if err != nil {
			return health.Waiting(codePolicyPending, "waiting for the enforcer of NetworkPolicies: %v", err)
		}
		isOlder := func(g ledger.Grant) bool { r, ok := p.View.Records[g.Unit]; return ok && !r.Applied.KnowsPolicies }
		setup := policySetup{
			// Where the conflist is the operator's, the plugin will not come. The skipped phase has a warning of its own.
			awaitsPlugin: !network.HoldsPods() && !phase.Skips(ps.Settings.SkipPhases, cniPhase),
			olderMasters: slices.ContainsFunc(p.View.Masters(), isOlder),
		}
		for _, c := range policyConditions(status, setup) {
			p.Report(c)
		}
		return nil
	}}
}

// policySetup is what the agent knows beside the service's status.
type policySetup struct {
	// awaitsPlugin is set while new pods do not wait for the service yet.
	awaitsPlugin bool
	// olderMasters is set if a master's agent is too old to give nodes their access to the API.
	olderMasters bool
}

func policyConditions(s enforcer.Status, setup policySetup) (conditions health.List) {
	switch {
	case s.LoadError != "":
		conditions = append(conditions, health.Failed(codePolicyFailed, "cannot load the rules of the NetworkPolicies, so new pods do not start on this node: %s", s.LoadError).
			WithFix("see the log of %s, or set the masters' option %s to false", policyUnit, catalog.OptNetworkPolicy))
	case s.Forbidden && setup.olderMasters && setup.awaitsPlugin:
		conditions = append(conditions, health.Warning(codePolicyPending, "NetworkPolicies are not enforced on this node yet: the masters do not let it read them").
			WithFix("refresh the masters"))
	case s.Forbidden && setup.olderMasters:
		conditions = append(conditions, health.Waiting(codePolicyPending, "new pods do not start on this node: the masters do not let it read the NetworkPolicies").
			WithFix("refresh the masters"))
	case s.WatchError != "" && s.Loaded:
		conditions = append(conditions, health.Waiting(codePolicyStale, "the node enforces the NetworkPolicies that it last saw: %s", s.WatchError).Because(codeAPIUnreachable))
	case s.WatchError != "":
		conditions = append(conditions, health.Waiting(codePolicyPending, "waiting to read the NetworkPolicies: %s", s.WatchError).Because(codeAPIUnreachable))
	case !s.Loaded || setup.awaitsPlugin:
		conditions = append(conditions, health.Waiting(codePolicyPending, "waiting for the rules of the NetworkPolicies to be loaded"))
	case s.Other != "":
		conditions = append(conditions, health.Info(codePolicyOther, "pod %s enforces the NetworkPolicies on this node, so Coven does not", s.Other))
	}
	if len(s.Faults) > 0 {
		others := health.AndOthers(len(s.Faults) - 1)
		conditions = append(conditions, health.Warning(codePolicyInvalid, "NetworkPolicy %s cannot be programmed, so it denies what it should allow%s: %s", s.Faults[0].Policy, others, s.Faults[0].Cause).
			WithFix("change or delete the policy"))
	}
	return conditions
}

// removePolicies stops the service before it deletes the rules, which the service would put back.
func removePolicies(ctx context.Context, p *phase.Pass, systemd agent.Systemd) error {
	if !host.Exists(pluginPath) && !host.Exists(host.UnitPath(policyUnit)) {
		return nil
	}
	if network.HoldsPods() {
		return phase.Waiting("waiting for the CNI configuration to stop holding new pods")
	}
	if host.Exists(host.UnitPath(policyUnit)) {
		if err := p.Change("stop "+policyUnit, func() error { return systemd.Stop(ctx, policyUnit) }); err != nil {
			return err
		}
	}
	if err := p.Change("delete the nftables tables "+netpol.TableName, func() error { return new(enforcer.Table).Remove(ctx) }); err != nil {
		return err
	}
	return p.Remove(enforcer.Dir, host.WantsPath(policyUnit), host.UnitPath(policyUnit), pluginPath)
}

func (ps *Policies) command() *cobra.Command {
	return &cobra.Command{
		Use:   policyCommand + " NODE SUBNET...",
		Short: "Enforce NetworkPolicies on the node, as its systemd unit does",
		Args:  cobra.MinimumNArgs(2),
		RunE: func(cmd *cobra.Command, args []string) error {
			node := netpol.Node{Name: args[0], Bridge: network.BridgeName}
			for _, arg := range args[1:] {
				subnet, err := netip.ParsePrefix(arg)
				if err != nil {
					return err
				}
				node.Subnets = append(node.Subnets, subnet)
			}
			c := ps.Credentials.Get(api.KubeletClient)
			if c.Key == "" {
				return errors.New("the node has no credentials yet; its agent gets them from a master")
			}
			// Every node holds every pod, so its memory counts for more than the collector's time.
			debug.SetGCPercent(40)
			klog.SetLogger(logr.FromSlogHandler(ps.Log.Handler()))
			return enforcer.Serve(cmd.Context(), node, rest.Config{
				Host: "https://" + kubeadm.ProxyAddress(), UserAgent: "coven-network-policy/" + version.Version,
				TLSClientConfig: rest.TLSClientConfig{CAData: []byte(c.CA), CertData: []byte(c.Certificate), KeyData: []byte(c.Key)},
			}, ps.Log)
		},
	}
}

func cniPluginCommand() *cobra.Command {
	return &cobra.Command{
		Use: pluginCommand + " SCRIPT", Short: "Hold a new pod until its NetworkPolicies are in force, as a CNI plugin",
		Hidden: true, Args: cobra.ExactArgs(1),
		Run: func(cmd *cobra.Command, _ []string) { enforcer.RunPlugin(cmd.Context()) },
	}
}
