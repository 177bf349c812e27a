package remote

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"runtime"
	"slices"
	"strings"

	"coven/cli/progress"
	"coven/cli/provider"
	"coven/cli/transfer"
	"coven/shared/agent/api"
	"coven/shared/host"
	"coven/shared/ledger"
)

// reachAtOnce is high, because a cloud makes machines side by side and waiting for it costs nothing here.
const reachAtOnce = 64

// newcomer is a remote machine on its way into the model.
type newcomer struct {
	order provider.Order
	*Candidate
	faults []string
	// missed says why the machine is left out, while the others go on.
	missed   error
	packages []string
	// payloadBytes is the size of its part of the payload.
	payloadBytes int64
}

func (n *newcomer) name() string {
	if n.order.Cloud == "" && n.order.Target != (provider.Target{}) {
		return n.order.Target.String()
	}
	return "machine " + n.order.ID
}

func (n *newcomer) say(progress progress.Reporter, text string) {
	for _, u := range n.order.Units {
		progress.Set(string(u.Name), text)
	}
}

// preflight checks all machines of a batch before it changes any. Those whose facts pass are
// claimed and get the agent, which runs its own checks. A refusal cleans the claimed ones again.
type preflight struct {
	provider  *Provider
	batch     provider.Batch
	newcomers []*newcomer
}

// Provision checks and claims the machines of a batch, and gives them their agents and
// the packages that those need. A machine that is out of reach is left out.
func (p *Provider) Provision(ctx context.Context, b provider.Batch) (map[ledger.Unit]provider.Provisioned, error) {
	if len(b.Orders) == 0 {
		return nil, nil
	}
	if err := p.Configure(b.Source, nil); err != nil {
		return nil, err
	}
	pre := preflight{provider: p, batch: b}
	for _, order := range b.Orders {
		pre.newcomers = append(pre.newcomers, &newcomer{order: order})
	}
	for _, step := range []func(context.Context){pre.checkFacts, pre.checkClashes, pre.checkByAgent, pre.checkPorts} {
		if step(ctx); ctx.Err() != nil {
			return nil, ctx.Err()
		}
		if err := pre.refusal(); err != nil {
			return nil, errors.Join(err, pre.takeBack(ctx))
		}
	}
	pre.each(transfer.AtOnce, func(n *newcomer) error { return pre.installPackages(ctx, n) })
	done := map[ledger.Unit]provider.Provisioned{}
	for _, n := range pre.newcomers {
		for _, u := range n.order.Units {
			done[u.Name] = provider.Provisioned{Err: errors.Join(n.missed, errorOf(n.faults)), Optional: true, HasAgent: true}
		}
	}
	return done, ctx.Err()
}

func (pre *preflight) machine(id string) transfer.Machine {
	return transfer.Machine{ID: id, Via: pre.batch.Machines}
}

func errorOf(lines []string) error {
	if lines == nil {
		return nil
	}
	return errors.New(strings.Join(lines, "\n"))
}

func (pre *preflight) present() []*newcomer {
	return slices.DeleteFunc(slices.Clone(pre.newcomers), func(n *newcomer) bool { return n.missed != nil })
}

// each runs f on the newcomers that are not left out, and records its error on each.
func (pre *preflight) each(limit int, f func(*newcomer) error) {
	provider.Each(limit, pre.present(), func(_ int, n *newcomer) error { n.fail(f(n)); return nil })
}

func (n *newcomer) fail(err error) {
	if errors.Is(err, provider.ErrUnreachable) || errors.Is(err, errNotMade) {
		n.missed = err
	} else if err != nil {
		n.faults = append(n.faults, err.Error())
	}
}

func (pre *preflight) refusal() error {
	var lines []string
	for _, n := range pre.newcomers {
		if n.faults != nil {
			n.say(pre.batch.Progress, "refused")
			lines = append(lines, n.name()+":\n  "+strings.Join(n.faults, "\n  "))
		}
	}
	if lines == nil {
		return nil
	}
	for _, n := range pre.newcomers {
		if n.missed != nil {
			lines = append(lines, n.name()+":\n  "+n.missed.Error())
		}
	}
	return fmt.Errorf("%w\n%s", provider.ErrRefused, strings.Join(lines, "\n"))
}

func (pre *preflight) takeBack(ctx context.Context) error {
	return errors.Join(provider.Each(atOnce, pre.newcomers, func(_ int, n *newcomer) error {
		if !n.order.New {
			return nil
		}
		return pre.provider.Remove(ctx, n.order.ID)
	})...)
}

func (pre *preflight) checkFacts(ctx context.Context) {
	pre.each(reachAtOnce, func(n *newcomer) (err error) {
		n.say(pre.batch.Progress, "checking "+n.name())
		if n.Candidate, err = pre.provider.reach(ctx, n.order, func(line string) { n.say(pre.batch.Progress, line) }); err != nil {
			return err
		}
		needs := Needs{Arch: runtime.GOARCH}
		for _, u := range n.order.Units {
			needs.Bytes += pre.batch.Agents[u.Role].Size
			if u.Role.IsNode() {
				needs.Node = true
				for _, f := range pre.batch.Payload.ForRole(u.Role) {
					n.payloadBytes += f.Size
				}
			}
		}
		needs.Bytes += n.payloadBytes
		n.faults = n.Faults(needs)
		return nil
	})
}

// checkClashes finds newcomers that clash with one another, or with the model's units.
func (pre *preflight) checkClashes(context.Context) {
	addresses, nodes := map[string]string{}, map[string]string{}
	for _, g := range pre.batch.Members {
		addresses[g.Address.String()], nodes[g.Node] = string(g.Unit), string(g.Unit)
	}
	for _, n := range pre.present() {
		if other, taken := addresses[n.Address().String()]; taken {
			n.faults = append(n.faults, fmt.Sprintf("it has the address %s, as %s does; list each machine once, or give it another with address=IPV4", n.Address(), other))
			continue
		}
		addresses[n.Address().String()] = n.name()
		if !n.order.Units[0].Role.IsNode() {
			continue
		}
		if other, taken := nodes[n.Node()]; taken {
			n.faults = append(n.faults, fmt.Sprintf("it is named %s, as %s is, and nodes need names of their own; run: hostnamectl set-hostname NAME", n.Node(), other))
		}
		nodes[n.Node()] = n.name()
	}
}

func (pre *preflight) checkByAgent(ctx context.Context) {
	pre.each(transfer.AtOnce, func(n *newcomer) error {
		if err := pre.provider.claim(ctx, n.Candidate); err != nil {
			return err
		}
		machine, packages := pre.machine(n.order.ID), map[string]bool{}
		for _, u := range n.order.Units {
			agent := pre.batch.Agents[u.Role]
			if err := machine.Installer().Copy(ctx, agent, machine.Meter(pre.batch.Progress, u.Name)); err != nil {
				return err
			}
			candidacy := api.PreflightRequest{Spec: pre.batch.Spec, App: u.Name.App(), Node: n.Node(), Address: n.Address(), Copy: uint64(n.Lacks(n.payloadBytes))}
			verdict, err := transfer.Ask[api.PreflightResult](ctx, machine, candidacy, host.Bin(agent.Name), api.CheckCommand)
			if err != nil {
				return fmt.Errorf("cannot run %s: %w", host.Bin(agent.Name), err)
			}
			n.faults = append(n.faults, verdict.Faults...)
			for _, name := range verdict.Packages {
				packages[name] = true
			}
		}
		n.packages = slices.Sorted(maps.Keys(packages))
		_, _, err := n.installer(n.packages)
		return err
	})
}

func (pre *preflight) installPackages(ctx context.Context, n *newcomer) error {
	names, command, err := n.installer(n.packages)
	if command == nil {
		return err
	}
	n.say(pre.batch.Progress, "installing "+strings.Join(names, ", "))
	if _, err := run(ctx, n.client, command...); err != nil {
		return fmt.Errorf("cannot install %s %w; mend its package sources, or install that yourself", strings.Join(names, ", "), err)
	}
	return nil
}
