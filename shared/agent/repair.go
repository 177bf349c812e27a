package agent

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"time"

	"github.com/coreos/go-systemd/v22/daemon"

	"coven/shared/agent/api"
	"coven/shared/catalog"
	"coven/shared/host"
	"coven/shared/ledger"
	"coven/shared/relation"
	"coven/shared/waiting"
)

// repairState rewrites the files that the agent cannot start without, if they are
// damaged while it runs. It checks once more as the agent stops.
func (u *Unit) repairState(ctx context.Context) {
	for running := true; running; {
		running = waiting.Sleep(ctx, u.Settings.Interval)
		// A machine that was wiped is no longer this unit.
		if !host.Exists(u.Path(enrolmentFile)) {
			continue
		}
		err := errors.Join(u.Replica.saveLedger(), host.Save(u.Path(keyFile), u.key.Seed()), host.Save(u.Path(enrolmentFile), enrolment{u.Name, u.modelKey, u.gossipKey}))
		if err != nil {
			u.Log.Warn("cannot store the unit's state", "error", err)
		}
	}
}

// refetchLedger returns once the unit has loaded a ledger in place of the one that it lost.
func (p *program) refetchLedger(ctx context.Context, cause error, alive *heartbeat) error {
	u := p.unit
	sources, err := p.knownSources()
	if err != nil {
		return err
	}
	if len(sources) == 0 {
		return fmt.Errorf("%w; the unit knows no peer to ask, so copy that file from another unit, or remove the unit with --force and add a new one", cause)
	}
	message := fmt.Sprintf("%v; asking the other units for it", cause)
	u.Log.Warn(message, "status", relation.Waiting)
	notify(fmt.Sprintf("%s\nSTATUS=%s: %s", daemon.SdNotifyReady, relation.Waiting, message))
	for {
		if signed := u.newestOf(collectLedgers(ctx, sources)); signed != nil {
			u.Log.Info("store the ledger again")
			if err := host.Save(u.Path(ledgerFile), signed); err != nil {
				return err
			}
			return u.load()
		}
		alive.beat()
		if !waiting.Sleep(ctx, time.Second) {
			return ctx.Err()
		}
	}
}

// knownSources lists whom to ask for the ledger, masters first. It finds them in the stored records.
func (p *program) knownSources() ([]ledgerSource, error) {
	u := p.unit
	client, err := api.NewClient(u.key, netip.Addr{})
	if err != nil {
		return nil, err
	}
	at := func(address netip.Addr, role catalog.Role) ledgerSource {
		return func(ctx context.Context) (ledger.Signed, error) {
			return client.LedgerAt(ctx, netip.AddrPortFrom(address, catalog.ForRole(role).Ports.API))
		}
	}
	var masters, workers []ledgerSource
	for _, name := range []string{recordFile, peersFile} {
		// A file that cannot be read just contributes no peer.
		records, _ := host.Load[[]ledger.Signed](u.Path(name))
		for _, signed := range records {
			switch r, err := relation.OpenRecord(u.modelKey, signed); {
			case err != nil:
			case r.Unit == u.Name && r.Peers != nil && p.role.CommittedLedger != nil:
				masters = append(masters, func(ctx context.Context) (ledger.Signed, error) {
					return p.role.CommittedLedger(ctx, r.Peers.Address)
				})
			case r.Unit == u.Name:
			case r.Peers != nil:
				masters = append(masters, at(r.Peers.Address, catalog.Master))
			case r.CNI != nil:
				workers = append(workers, at(r.CNI.Address, catalog.Worker))
			}
		}
	}
	return append(masters, workers...), nil
}

// newestOf picks the newest ledger that grants or revokes this unit. One from before the founding
// does not count, since it could let the founder found the cluster again.
func (u *Unit) newestOf(ledgers []ledger.Signed) (newest ledger.Signed) {
	var version ledger.Version
	for _, signed := range ledgers {
		l, err := ledger.Open(u.modelKey, signed)
		if _, granted := l.Grant(u.Name); err == nil && l.Founded() && (granted || l.IsRevoked(u.Name)) && l.Version.Compare(version) > 0 {
			newest, version = signed, l.Version
		}
	}
	return newest
}
