package vip

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/netip"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"coven/master-agent/internal/etcd"
	"coven/master-agent/internal/secrets"
	"coven/shared/agent"
	"coven/shared/agent/api"
	"coven/shared/agent/phase"
	"coven/shared/catalog"
	"coven/shared/health"
	"coven/shared/host"
	"coven/shared/ledger"
	"coven/shared/network"
	"coven/shared/node"
	"coven/shared/pki"
)

const (
	unitName = "coven-api-vip.service"
	// recheckEvery is how often each master calls the API at the address.
	recheckEvery = 5 * time.Second

	codeOffLink health.Code = "api-vip-off-link"
	codeInUse   health.Code = "api-vip-in-use"
	codeUnheld  health.Code = "api-vip-unheld"
)

// Keeper runs the service that holds the address. It is a service of its own, so the address stays and moves while no agent runs.
type Keeper struct {
	Services *agent.Services
	Jobs     *agent.Jobs
	Secrets  *secrets.Holder
	// Etcd and Serving read the API server's credentials, by which the service follows a rotation with no ledger.
	Etcd, Serving pki.Source
	Log           *slog.Logger

	answers agent.Job[struct{}]
}

// Phase keeps the service running.
func (k *Keeper) Phase() phase.Phase {
	return phase.Phase{
		Name: catalog.OptAPIVIP, Summary: "With " + catalog.OptAPIVIP + ": run the service that holds the address, and check that it answers",
		Run: k.run, NonBlocking: true,
	}
}

// Leave is the phase that hands the address over, and removes the service.
func (k *Keeper) Leave() phase.Phase { return phase.Phase{Name: catalog.OptAPIVIP, Run: k.remove} }

func (k *Keeper) remove(ctx context.Context, p *phase.Pass) error {
	if !host.Exists(host.UnitPath(unitName)) {
		return nil
	}
	return k.Services.Remove(ctx, p, unitName)
}

func (k *Keeper) run(ctx context.Context, p *phase.Pass) error {
	address := p.Cluster.APIVIP
	if !address.IsValid() || !p.Self.Alive() {
		k.answers.Reset()
		return k.remove(ctx, p)
	}
	l, err := findLink(p.Self.Address)
	if err != nil {
		return err
	}
	if offLink, found := checkLink(address, l.subnets, p.View.Masters()); found {
		if p.Report(offLink); offLink.IsFault() {
			return k.remove(ctx, p)
		}
		return cmp.Or(k.remove(ctx, p), k.checkAnswers(ctx, p, address))
	}
	// The agent's own program is no input, so a refresh leaves the address where it is.
	service, inputs := node.WithInputs(catalog.Master, host.Service{
		Name: unitName, Description: "holds the API's virtual address",
		Command:  []string{host.Bin(catalog.Master.Agent()), catalog.OptAPIVIP, string(p.Self.Unit), p.Self.Address.String(), address.String()},
		Settings: []host.Setting{{Name: "Type", Value: "exec"}, {Name: "OOMScoreAdjust", Value: "-900"}, {Name: "CPUWeight", Value: "1000"}},
	})
	if !service.File().Matches() {
		if err := k.checkUnused(ctx, l, address, p.View.Masters()); err != nil {
			return err
		}
	}
	if err := k.Services.Ensure(ctx, p, service, inputs); err != nil {
		return err
	}
	return k.checkAnswers(ctx, p, address)
}

// Check refuses a new address that is on no master's link, or that another machine uses. own is this master's address.
func (k *Keeper) Check(ctx context.Context, own netip.Addr, old, next ledger.Ledger) error {
	address := next.Spec.Cluster().APIVIP
	if !address.IsValid() || address == old.Spec.Cluster().APIVIP {
		return nil
	}
	l, err := findLink(own)
	if err != nil {
		return err
	}
	if offLink, found := checkLink(address, l.subnets, next.Masters()); found {
		err = offLink
	} else {
		err = k.checkUnused(ctx, l, address, next.Masters())
	}
	if fault, ok := errors.AsType[health.Condition](err); !ok {
		return err
	} else if fault.IsFault() {
		return api.Refuse(fault)
	}
	return nil
}

// checkLink finds fault with an address that this master cannot hold. That is only a warning if a master on another link may hold it.
func checkLink(address netip.Addr, subnets []netip.Prefix, masters []ledger.Grant) (health.Condition, bool) {
	onLink := func(a netip.Addr) bool {
		// A subnet's first and last addresses are not for machines.
		return slices.ContainsFunc(subnets, func(p netip.Prefix) bool { return p.Contains(a.Prev()) && p.Contains(a.Next()) })
	}
	switch {
	case onLink(address):
		return health.Condition{}, false
	case subnets == nil:
		return health.Blocked(codeOffLink, "this master cannot hold %s %s, since its link has no subnet that it reaches by ARP", catalog.OptAPIVIP, address).
			WithFix("clear the option, and use a balancer of your own and %s", catalog.OptAPIEndpoint), true
	case slices.ContainsFunc(masters, func(g ledger.Grant) bool { return !onLink(g.Address) }):
		return health.Warning(codeOffLink, "%s %s is not on this master's link, so only other masters can hold it", catalog.OptAPIVIP, address).
			WithFix("put all masters on one link, or use a balancer of your own and %s", catalog.OptAPIEndpoint), true
	}
	return health.Blocked(codeOffLink, "%s %s is on no master's link", catalog.OptAPIVIP, address).
		WithFix("set it to a free address in %s", catalog.Ranges(subnets)), true
}

// checkUnused refuses an address that another machine answers for, unless one of the masters holds it.
func (k *Keeper) checkUnused(ctx context.Context, l link, address netip.Addr, masters []ledger.Grant) error {
	other, err := l.whoHas(address)
	if err != nil {
		return err
	}
	here, err := network.HasAddress(address)
	if err != nil || other == nil && !here {
		return err
	}
	_, member, err := k.Secrets.OwnEtcd()
	if err != nil {
		return err
	}
	record, err := member.ReadVIP(ctx, address)
	if err != nil || slices.ContainsFunc(masters, func(g ledger.Grant) bool { return string(g.Unit) == record.Holder }) {
		return err
	}
	user := "this machine has it already"
	if other != nil {
		user = fmt.Sprintf("the machine with MAC address %s answers for it", other)
	}
	return health.Blocked(codeInUse, "%s %s is in use: %s", catalog.OptAPIVIP, address, user).WithFix("choose a free address")
}

func (k *Keeper) checkAnswers(ctx context.Context, p *phase.Pass, address netip.Addr) error {
	if here, _ := network.HasAddress(address); here {
		p.PrependMessage("holds " + catalog.OptAPIVIP)
	}
	k.answers.Retry = time.Second
	outcome := k.answers.Poll(ctx, k.Jobs, p, address.String(), recheckEvery, func(ctx context.Context) (struct{}, error) {
		client := k.apiClient(address)
		defer client.CloseIdleConnections()
		return struct{}{}, node.Healthy(ctx, client, "https://"+netip.AddrPortFrom(address, catalog.APIServerPort).String()+"/readyz")
	})
	switch {
	case outcome.Known && outcome.Err == nil:
		return nil
	case outcome.Known && time.Since(outcome.FailingSince) > 5*takeoverAfter:
		return health.Failed(codeUnheld, "no master serves the API at %s %s: %v", catalog.OptAPIVIP, address, outcome.Err).
			WithFix("see the log of %s, and check that the network lets an address move between machines", unitName).Healing()
	}
	return health.Waiting(codeUnheld, "waiting for a master to hold %s %s", catalog.OptAPIVIP, address)
}

// Command is the subcommand that the service runs.
func (k *Keeper) Command() *cobra.Command {
	return &cobra.Command{
		Use:   catalog.OptAPIVIP + " UNIT OWN-ADDRESS VIRTUAL-ADDRESS",
		Short: "Take part in holding the API's virtual address, as its systemd unit does",
		Args:  cobra.ExactArgs(3),
		RunE: func(cmd *cobra.Command, args []string) error {
			h := &holder{state: State{Self: args[0]}, log: k.Log}
			if err := errors.Join(h.own.UnmarshalText([]byte(args[1])), h.address.UnmarshalText([]byte(args[2]))); err != nil {
				return err
			}
			return k.serve(cmd.Context(), h)
		},
	}
}

func (k *Keeper) serve(ctx context.Context, h *holder) (err error) {
	pool := etcd.NewPool(k.Etcd)
	defer pool.Keep(nil)
	if h.etcd, err = pool.At(h.own); err != nil {
		return err
	}
	h.run(ctx, k.apiClient(h.address))
	return nil
}

// apiClient accepts only an API server whose certificate names the address, as the users' clients do.
func (k *Keeper) apiClient(address netip.Addr) *http.Client {
	trust := pki.Source(func() (pki.Credential, error) {
		c, err := k.Serving()
		return pki.Credential{CA: c.CA}, err
	})
	return &http.Client{Transport: &http.Transport{TLSClientConfig: trust.TLS(address.String())}}
}
