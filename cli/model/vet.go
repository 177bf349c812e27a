package model

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"runtime"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sync/errgroup"

	"coven/cli/provider/remote"
	"coven/cli/provider/ssh"
	"coven/shared/agent/api"
	"coven/shared/host"
	"coven/shared/ledger"
)

// errRefused opens the list of what is wrong with the machines.
var errRefused = errors.New("these machines cannot be used as they are, so none was changed")

// newcomer is a remote machine on its way into the model.
type newcomer struct {
	order    remote.Order
	arrivals []arrival
	*remote.Candidate
	faults []string
	// missed is why the others go on without it.
	missed   error
	packages []string
	// payloadBytes is the size of its part of the payload.
	payloadBytes int64
}

func (n *newcomer) name() string {
	if n.order.Cloud == "" && n.order.Target != (ssh.Target{}) {
		return n.order.Target.String()
	}
	return "machine " + n.order.ID
}

func (n *newcomer) say(progress Progress, text string) {
	for _, a := range n.arrivals {
		progress.Set(string(a.Unit), text)
	}
}

// vetting checks all newcomers before any is changed. Those that pass the first
// look are claimed and get the agent, whose own checks follow; a refusal takes that back.
type vetting struct {
	*enrolling
	newcomers []*newcomer
}

func (e *enrolling) vet(ctx context.Context) error {
	v := vetting{enrolling: e}
	for _, group := range byMachine(e.arrivals) {
		if order, far := e.orders[group[0].Machine]; far {
			v.newcomers = append(v.newcomers, &newcomer{order: order, arrivals: group})
		}
	}
	for _, step := range []func(context.Context){v.look, v.compare, v.check, v.tryPorts} {
		if step(ctx); ctx.Err() != nil {
			return ctx.Err()
		}
		if err := v.refusal(); err != nil {
			return errors.Join(err, v.takeBack(ctx))
		}
	}
	v.each(parallel, v.installPackages(ctx))
	for _, n := range v.newcomers {
		if err := errors.Join(n.missed, errorOf(n.faults)); err != nil {
			e.miss(n.arrivals, err)
		}
	}
	return ctx.Err()
}

func errorOf(lines []string) error {
	if lines == nil {
		return nil
	}
	return errors.New(strings.Join(lines, "\n"))
}

func (v *vetting) present() []*newcomer {
	return slices.DeleteFunc(slices.Clone(v.newcomers), func(n *newcomer) bool { return n.missed != nil })
}

// each works on the newcomers that are in reach. An error is a fault, unless waiting may mend it.
func (v *vetting) each(limit int, f func(*newcomer) error) {
	var g errgroup.Group
	g.SetLimit(limit)
	for _, n := range v.present() {
		g.Go(func() error { n.fail(f(n)); return nil })
	}
	_ = g.Wait() // The errors are in the newcomers.
}

func (n *newcomer) fail(err error) {
	if errors.Is(err, ssh.ErrUnreachable) || errors.Is(err, remote.ErrNotMade) {
		n.missed = err
	} else if err != nil {
		n.faults = append(n.faults, err.Error())
	}
}

func (v *vetting) refusal() error {
	var lines []string
	for _, n := range v.newcomers {
		if n.faults != nil {
			n.say(v.progress, "refused")
			lines = append(lines, n.name()+":\n  "+strings.Join(n.faults, "\n  "))
		}
	}
	if lines == nil {
		return nil
	}
	for _, n := range v.newcomers {
		if n.missed != nil {
			lines = append(lines, n.name()+":\n  "+n.missed.Error())
		}
	}
	return fmt.Errorf("%w\n%s", errRefused, strings.Join(lines, "\n"))
}

func (v *vetting) takeBack(ctx context.Context) error {
	errs := make([]error, len(v.newcomers))
	var wg sync.WaitGroup
	for i, n := range v.newcomers {
		if n.arrivals[0].Fresh {
			wg.Go(func() { errs[i] = v.Machines.Remote.Remove(ctx, n.order.ID) })
		}
	}
	wg.Wait()
	return errors.Join(errs...)
}

func (v *vetting) look(ctx context.Context) {
	// A cloud makes machines side by side, and waiting for it costs nothing here.
	v.each(maxWitnesses, func(n *newcomer) (err error) {
		n.say(v.progress, "checking "+n.name())
		if n.Candidate, err = v.Machines.Remote.Reach(ctx, n.order, func(line string) { n.say(v.progress, line) }); err != nil {
			return err
		}
		needs := remote.Needs{Arch: runtime.GOARCH}
		for _, a := range n.arrivals {
			needs.Bytes += v.agents[a.Role].Size
			if a.Role.IsNode() {
				needs.Node = true
				for _, f := range v.payload.ForRole(a.Role) {
					n.payloadBytes += f.Size
				}
			}
		}
		needs.Bytes += n.payloadBytes
		n.faults = n.Faults(needs)
		return nil
	})
}

// compare finds newcomers that clash with one another, or with the model's units.
func (v *vetting) compare(context.Context) {
	addresses, nodes := map[string]string{}, map[string]string{}
	for _, g := range v.members {
		addresses[g.Address.String()], nodes[g.Node] = string(g.Unit), string(g.Unit)
	}
	for _, n := range v.present() {
		if other, taken := addresses[n.Address().String()]; taken {
			n.faults = append(n.faults, fmt.Sprintf("it has the address %s, as %s does; list each machine once, or give it another with address=IPV4", n.Address(), other))
			continue
		}
		addresses[n.Address().String()] = n.name()
		if !n.arrivals[0].Role.IsNode() {
			continue
		}
		if other, taken := nodes[n.Node()]; taken {
			n.faults = append(n.faults, fmt.Sprintf("it is named %s, as %s is, and nodes need names of their own; run: hostnamectl set-hostname NAME", n.Node(), other))
		}
		nodes[n.Node()] = n.name()
	}
}

func (v *vetting) check(ctx context.Context) {
	v.each(parallel, func(n *newcomer) error {
		if err := v.Machines.Remote.Claim(ctx, n.Candidate); err != nil {
			return err
		}
		packages := map[string]bool{}
		for _, a := range n.arrivals {
			agent := v.agents[a.Role]
			if err := v.installer(a.Machine).Copy(ctx, agent, v.meter(a)); err != nil {
				return err
			}
			candidacy := api.Candidacy{Spec: v.spec, App: a.Unit.App(), Node: n.Node(), Address: n.Address(), Copy: uint64(n.Lacks(n.payloadBytes))}
			verdict, err := ask[api.Verdict](ctx, v.Model, a.Machine, candidacy, host.Bin(agent.Name), api.CheckCommand)
			if err != nil {
				return fmt.Errorf("cannot run %s: %w", host.Bin(agent.Name), err)
			}
			n.faults = append(n.faults, verdict.Faults...)
			for _, name := range verdict.Packages {
				packages[name] = true
			}
		}
		n.packages = slices.Sorted(maps.Keys(packages))
		_, _, err := n.Installer(n.packages)
		return err
	})
}

func (v *vetting) installPackages(ctx context.Context) func(*newcomer) error {
	return func(n *newcomer) error {
		names, install, err := n.Installer(n.packages)
		if install == nil {
			return err
		}
		n.say(v.progress, "installing "+strings.Join(names, ", "))
		return install(ctx)
	}
}

// ask runs a program that reads and prints JSON.
func ask[Out, In any](ctx context.Context, m *Model, machine string, in In, args ...string) (out Out, err error) {
	data, err := json.Marshal(in)
	if err == nil {
		data, err = m.output(ctx, machine, bytes.NewReader(data), args...)
	}
	if err == nil {
		err = json.Unmarshal(data, &out)
	}
	return out, err
}

// member is a unit that the model has already.
type member struct {
	ledger.Grant
	answers bool
}

func membersOf(grants []ledger.Grant, answers func(ledger.Unit) bool) (members []member) {
	for _, g := range grants {
		members = append(members, member{g, answers(g.Unit)})
	}
	return members
}
