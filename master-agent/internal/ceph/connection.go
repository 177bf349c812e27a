package ceph

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"reflect"
	"strings"
	"time"

	"coven/master-agent/internal/kube"
	"coven/master-agent/internal/secrets"
	"coven/master-agent/internal/volumes"
	"coven/shared/agent"
	"coven/shared/agent/api"
	"coven/shared/agent/phase"
	"coven/shared/catalog"
	"coven/shared/health"
	"coven/shared/ledger"
	"coven/shared/node"
	"coven/shared/spec"
	"coven/shared/storage"
)

const (
	healthEvery       = 15 * time.Second
	disconnectTimeout = 20 * time.Second
	// downGrace is how long Ceph may be away before a person is asked.
	downGrace = 30 * time.Second

	// codeCephDown may clear without an operator: this Ceph has worked with these keys, and may only be restarting.
	codeCephDown health.Code = "ceph-down"
)

// VolumeDriver runs the volume driver on this machine.
type VolumeDriver interface {
	Prepare(context.Context, *phase.Pass) error
	RunNode(context.Context, *phase.Pass) error
	RunController(context.Context, *phase.Pass) (digest string, err error)
}

// Connection connects the cluster to the Ceph that the spec asks for.
type Connection struct {
	Self    *agent.Identity
	Vault   *agent.Vault
	Jobs    *agent.Jobs
	Log     *slog.Logger
	Driver  VolumeDriver
	Secrets *secrets.Holder
	Ledger  Ledger
	// Leads reports whether a pass does the leader's part.
	Leads func(*phase.Pass) bool
	// Observe is told the outcome of the leader's last probe, in each pass.
	Observe func(storage.Probe, error)

	preparer   preparer
	cephHealth agent.Job[storage.Probe]
	probeFails bool
}

// Run is the phase. It keeps the volumes that exist in service, whatever is wrong with the options or the relation.
func (c *Connection) Run(ctx context.Context, p *phase.Pass) error {
	if !c.Leads(p) || !p.View.Spec.WantsCeph() {
		// What was prepared may be out of date by the time it is next needed.
		c.preparer.job.Reset()
	}
	setRotationNeeds(p, "")
	if err := c.Driver.Prepare(ctx, p); err != nil || !p.View.UsesCeph() {
		return err
	}
	var connection error
	if c.Leads(p) && p.View.Spec.WantsCeph() {
		connection = c.connect(ctx, p)
	}
	if p.View.Storage == nil {
		return connection
	}
	mounting := c.Driver.RunNode(ctx, p)
	digest, err := c.Driver.RunController(ctx, p)
	p.Record.Ceph.Health, p.Record.Ceph.Capacity = "", ""
	if err != nil || !c.Leads(p) {
		return cmp.Or(connection, err, mounting)
	}
	return cmp.Or(connection, c.offerClasses(ctx, p), c.watchCeph(ctx, p, digest), mounting)
}

// source returns the Ceph that the spec asks for, and how to get its credential.
func (c *Connection) source(ctx context.Context, p *phase.Pass) (s ledger.Storage, credential func(context.Context) (storage.Credential, error), err error) {
	options := p.View.Spec.Ceph()
	s = ledger.Storage{Monitors: options.Monitors, Pool: options.Pool, FileSystem: options.FileSystem}
	if app := p.View.Spec.CephApp(); app != "" {
		units := p.View.Select(func(g ledger.Grant) bool { return g.Unit.App() == app && g.Alive() })
		if len(units) == 0 {
			return s, nil, phase.Waiting("waiting for %s to have a unit; add one with: %s", app, p.View.Command("add-unit "+app))
		}
		bag := p.View.Records[units[0].Unit].Ceph
		switch {
		case bag != nil && len(bag.Monitors) > 0:
			s.Monitors = bag.Monitors
		case p.View.Storage != nil && p.View.Storage.Provider == units[0].Unit:
			s.Monitors = p.View.Storage.Monitors
		default:
			return s, nil, phase.Waiting("waiting for %s to start Ceph", units[0].Unit)
		}
		s.Provider = units[0].Unit
		credential = func(ctx context.Context) (storage.Credential, error) {
			given, err := c.Self.Client.Ceph(ctx, api.PeerOf(units[0]))
			if err != nil {
				err = phase.Waiting("waiting for the key of %s: %v", units[0].Unit, err)
			}
			return given, err
		}
	} else {
		key, err := c.Vault.Fetch(ctx, p, options.Key)
		if err != nil {
			return s, nil, err
		}
		credential = func(context.Context) (storage.Credential, error) {
			return storage.Credential{User: options.User, Key: key}, nil
		}
	}
	s.Source = s.SourceOf(options)
	return s, credential, nil
}

// connect sets Ceph up for the cluster, and commits the result for the nodes.
func (c *Connection) connect(ctx context.Context, p *phase.Pass) error {
	s, credential, err := c.source(ctx, p)
	old := p.View.Storage
	// A connection is prepared again now and then, which mends lost users, rights and keys.
	again := old != nil && old.Source == s.Source
	if err != nil || again && p.ByHand {
		return err
	}
	// The check for volumes comes before Ceph is prepared, since preparing moves the Ceph users'
	// rights to the new pool, and volumes in the old one would become unreachable.
	if old != nil && (old.Pool != s.Pool || old.FileSystem != s.FileSystem) {
		fix := fmt.Sprintf("set %s=%s and %s=%s again", catalog.OptCephPool, old.Pool, catalog.OptCephFileSystem, old.FileSystem)
		if err := c.refuseInUse(ctx, "cannot change Ceph's pool or file system", fix); err != nil {
			return err
		}
	}
	if p.DryRun {
		return p.Change("prepare Ceph at "+strings.Join(s.Monitors, " "), nil)
	}
	want := nextPreparation(p.View)
	want.Config = node.DriverConfig(p.View.Ledger, s)
	outcome := c.preparer.poll(ctx, c.Jobs, p, want, credential, situation{
		source: s.Source, again: again, urgent: again && (old.Rotating() || len(old.Former) > 0 || c.probeFails || c.Vault.Size(old.Controller.Key) == 0),
	})
	prepared := outcome.Value.Prepared
	switch {
	case again && prepared.FSID != old.FSID:
		// The administrator's key may have been withdrawn since, which does no harm to what is set up.
		reportUnprepared(p, outcome)
		return nil
	case !outcome.Known:
		return phase.Busy("connecting to Ceph at %s", strings.Join(s.Monitors, " "))
	case outcome.Err != nil:
		if old != nil && old.Rotating() {
			setRotationNeeds(p, outcome.Err.Error())
		}
		return outcome.Err
	}
	if s.FSID = prepared.FSID; old != nil && old.FSID != s.FSID {
		if err := c.refuseInUse(ctx, "cannot move to another Ceph", "go back to Ceph "+old.FSID+" (if it is lost, see the storage manual)"); err != nil {
			return err
		}
	}
	values, name := spec.Secrets{}, ledger.SecretNamer(p.View.Ledger, c.Vault.SecretKey())
	s.Controller = ledger.CephUser{Name: prepared.Controller.User, Key: name(values.Add(prepared.Controller.Key))}
	s.Node = ledger.CephUser{Name: prepared.Node.User, Key: name(values.Add(prepared.Node.Key))}
	s.Generation, s.Former = prepared.Generation, prepared.Former
	if ends := again && rotationEnds(p.View, prepared); old != nil && !ends {
		s.RotateTo = old.RotateTo
	}
	if err := c.Vault.Put(values); err != nil || again && reflect.DeepEqual(s, *old) {
		return err
	}
	err = p.Change(describe(old, s), func() error {
		return c.Ledger.Commit(ctx, func(l ledger.Ledger) (ledger.Ledger, error) {
			// Another rotation may have been asked for meanwhile. The next pass starts from that.
			if !reflect.DeepEqual(l.Storage, old) {
				return l, phase.Busy("catching up with a change to the connection to Ceph")
			}
			return ledger.SetStorage(l, &s)
		})
	})
	if err != nil || p.ByHand {
		return err
	}
	return phase.Busy("starting the volume driver")
}

// describe words a change of the connection for the log.
func describe(old *ledger.Storage, s ledger.Storage) string {
	if old != nil && old.Source == s.Source && old.Rotating() || len(s.Former) > 0 {
		return fmt.Sprintf("use generation %d of the keys to Ceph, with %d earlier users left", s.Generation, len(s.Former))
	}
	return "connect to Ceph " + s.FSID
}

// refuseInUse blocks while the cluster has volumes or snapshots in Ceph.
func (c *Connection) refuseInUse(ctx context.Context, what, fix string) error {
	keys, err := c.Secrets.Require()
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, kube.Timeout)
	defer cancel()
	n, err := volumes.InUse(ctx, keys.Kube.Typed())
	if err != nil {
		return err
	}
	if n > 0 {
		return phase.Blocked("%s while volumes exist (%d); %s, or delete their claims and PersistentVolumes", what, n, fix)
	}
	if n, err = volumes.Snapshots(ctx, keys.Kube.Snapshots); n > 0 {
		return phase.Blocked("%s while snapshots of volumes exist (%d); %s, or delete their VolumeSnapshots and VolumeSnapshotContents", what, n, fix)
	}
	return err
}

// offerClasses keeps the StorageClasses for as long as Ceph is wanted or holds a
// volume or a snapshot, and then disconnects.
func (c *Connection) offerClasses(ctx context.Context, p *phase.Pass) error {
	objects, err := kube.Convert(volumes.Objects()...)
	if err != nil {
		return err
	}
	if p.View.Spec.WantsCeph() {
		return c.Secrets.Keep(ctx, p, objects)
	}
	if err := c.refuseInUse(ctx, "cannot let go of Ceph", "relate it or set its options again"); err != nil {
		return cmp.Or(c.Secrets.Keep(ctx, p, objects), err)
	}
	keys, err := c.Secrets.Require()
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, disconnectTimeout)
	defer cancel()
	deleted, err := keys.Kube.Objects.Delete(ctx, objects, p.Change)
	// A claim may have come in just before its class went, so they are counted again.
	if err == nil && !deleted {
		err = p.Change("disconnect from Ceph "+p.View.Storage.FSID, func() error {
			for _, f := range p.View.Fences {
				// A Ceph that is gone for good must not hold this up.
				if err := runAt(ctx, "unfence", f.Addresses); err != nil {
					c.Log.Warn("cannot lift the fence of "+string(f.Unit), "error", err)
				}
			}
			return c.Ledger.Commit(context.WithoutCancel(ctx), func(l ledger.Ledger) (ledger.Ledger, error) { return ledger.SetStorage(l, nil) })
		})
	}
	return cmp.Or(err, phase.Busy("disconnecting from Ceph"))
}
