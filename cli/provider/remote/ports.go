package remote

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/netip"
	"slices"
	"strings"
	"sync"

	"coven/cli/provider"
	"coven/cli/transfer"
	"coven/shared/agent/api"
	"coven/shared/catalog"
	"coven/shared/host"
	"coven/shared/host/reach"
)

// portPeer is a machine that takes part in the check of the ports.
type portPeer struct {
	name, machine string
	address       netip.Addr
	roles         []catalog.Role
	// newcomer is nil for a master that is at work already.
	newcomer *newcomer
}

func (s portPeer) isMaster() bool { return slices.Contains(s.roles, catalog.Master) }

func (s portPeer) isNode() bool { return slices.ContainsFunc(s.roles, catalog.Role.IsNode) }

// ports lists those that another machine must reach on this one, with their uses.
func (s portPeer) ports(from portPeer, backend catalog.Backend) map[reach.Port]string {
	ports := map[reach.Port]string{}
	for _, role := range s.roles {
		for _, p := range catalog.Listening(role, backend) {
			switch {
			case p.From == catalog.FromMasters && !from.isMaster(), p.From == catalog.FromNodes && !from.isNode():
			case p.UDP && s.newcomer == nil:
				// A running master's UDP services answer no probe.
			default:
				ports[reach.Port{UDP: p.UDP, Address: netip.AddrPortFrom(s.address, p.Number)}] = p.Use
			}
		}
	}
	return ports
}

func (s portPeer) command() []string { return []string{host.Bin(s.roles[0].Agent()), api.ProbeCommand} }

func (pre *preflight) peers() (peers []portPeer) {
	for _, n := range pre.present() {
		s := portPeer{name: n.name(), machine: n.order.ID, address: n.Address(), newcomer: n}
		for _, u := range n.order.Units {
			s.roles = append(s.roles, u.Role)
		}
		peers = append(peers, s)
	}
	for _, g := range pre.batch.Members {
		if g.Role == catalog.Master && g.Answers && len(peers) > 0 {
			peers = append(peers, portPeer{name: string(g.Unit), machine: g.Machine, address: g.Address, roles: []catalog.Role{g.Role}})
		}
	}
	return peers
}

// calls picks the pairs that are tried, since all would be too many: each
// machine with the masters, and with the next two.
func calls(peers []portPeer, from, to int) bool {
	ahead := (to - from + len(peers)) % len(peers)
	a, b := peers[from], peers[to]
	return ahead > 0 && (a.newcomer != nil || b.newcomer != nil) && (a.isMaster() || b.isMaster() || ahead <= 2)
}

// checkPorts has the newcomers open the ports that their units will, and the machines call one another there.
func (pre *preflight) checkPorts(ctx context.Context) {
	peers, backend := pre.peers(), pre.batch.Spec.Cluster().Backend
	var mu sync.Mutex
	var wg sync.WaitGroup
	stops := make([]func(), len(peers))
	for i, s := range peers {
		if s.newcomer != nil {
			s.newcomer.say(pre.batch.Progress, "trying the ports of "+s.name)
			wg.Go(func() {
				stops[i] = pre.listen(ctx, s, s.ports(portPeer{roles: []catalog.Role{catalog.Master}}, backend))
			})
		}
	}
	wg.Wait()
	// A port that does not listen would be blamed on a firewall.
	peers = slices.DeleteFunc(peers, func(s portPeer) bool {
		return s.newcomer != nil && (s.newcomer.missed != nil || s.newcomer.faults != nil)
	})
	blamed := map[reach.Port]bool{}
	for i, from := range peers {
		wg.Go(func() {
			probe, owners := api.Probe{From: from.address}, map[reach.Port]portPeer{}
			for j, to := range peers {
				for p := range to.ports(from, backend) {
					if calls(peers, i, j) {
						probe.Try, owners[p] = append(probe.Try, p), to
					}
				}
			}
			failures, err := transfer.Ask[[]reach.Failure](ctx, pre.machine(from.machine), probe, from.command()...)
			mu.Lock()
			defer mu.Unlock()
			// A master that cannot be entered just now is no reason to refuse a host.
			if from.newcomer != nil {
				from.newcomer.fail(err)
			}
			for _, f := range failures {
				to, asked := owners[f.Port]
				if asked && !blamed[f.Port] {
					blamed[f.Port] = true
					blame(from, to, f, to.ports(from, backend)[f.Port])
				}
			}
		})
	}
	wg.Wait()
	for _, stop := range stops {
		if stop != nil {
			wg.Go(stop)
		}
	}
	wg.Wait()
	for _, n := range pre.newcomers {
		slices.Sort(n.faults)
	}
}

func blame(from, to portPeer, f reach.Failure, use string) {
	n := to.newcomer
	if n == nil {
		n = from.newcomer
	}
	n.faults = append(n.faults, fmt.Sprintf("%s (%s) of %s cannot be reached from %s: %s; let the cluster's machines through to it, in the firewalls of both and any between",
		f.Port, use, to.address, from.address, f.Cause))
}

// listen returns once the ports are open. They stay so until stop is called.
func (pre *preflight) listen(ctx context.Context, s portPeer, ports map[reach.Port]string) (stop func()) {
	var probe api.Probe
	for p := range ports {
		probe.Listen = append(probe.Listen, p)
	}
	ctx, cancel := context.WithTimeout(ctx, transfer.StepTimeout)
	input, hold := io.Pipe()
	answers, output := io.Pipe()
	var running sync.WaitGroup
	running.Go(func() {
		var stderr strings.Builder
		err := pre.batch.Machines.Exec(ctx, s.machine, provider.Command{Args: s.command(), Stdin: input, Stdout: output, Stderr: &stderr})
		if err != nil {
			err = fmt.Errorf("%w %s", err, host.LastLines(stderr.String(), 1))
		}
		input.CloseWithError(err)
		output.CloseWithError(err)
	})
	var failures []reach.Failure
	err := json.NewEncoder(hold).Encode(probe)
	if err == nil {
		err = json.NewDecoder(answers).Decode(&failures)
	}
	s.newcomer.fail(err)
	for _, f := range failures {
		s.newcomer.fail(fmt.Errorf("cannot open %s (%s): %s; stop what \"ss -ltunp sport = %d\" shows", f.Port, ports[f.Port], f.Cause, f.Port.Address.Port()))
	}
	return func() {
		defer cancel()
		// The program ends with its input, and the ports are free once it has.
		hold.CloseWithError(nil)
		_, _ = io.Copy(io.Discard, answers)
		running.Wait()
	}
}
