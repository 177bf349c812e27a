package addons

import (
	"context"
	"errors"
	"slices"
	"time"

	"coven/master-agent/internal/kube"
	"coven/master-agent/internal/secrets"
	"coven/shared/agent/phase"
	"coven/shared/health"
	"coven/shared/ledger"
	"coven/shared/node"
	"coven/shared/relation"
	"coven/shared/render"
	"coven/templates/addon"
)

const (
	// OptionalPhase applies and checks the add-ons that an option turns on.
	OptionalPhase = "optional-addons"
	// startDelay is the longest that they wait for DNS and for their images.
	startDelay = 90 * time.Second
	// startTimeout is how long an add-on's own webhooks and definitions have to start.
	startTimeout = 4 * time.Minute
)

// optional is the leader's phase for the optional add-ons. They start after DNS, and none waits for another.
type optional struct {
	set   *Set
	check addonCheck
	// since is when the phase first ran, and started is set once its wait is over.
	since   time.Time
	started bool
	// failing holds the time of each add-on's first failed apply.
	failing map[string]time.Time
	// swept has the dormant add-ons that were uninstalled, and free those that run and were seen to be nobody else's.
	swept, free map[string]bool
	// theirs has the add-ons that the last pass left alone, since someone else has installed them.
	theirs map[string]bool
}

// Optional returns the phase that applies and checks the optional add-ons.
func (s *Set) Optional() func(context.Context, *phase.Pass) error {
	o := &optional{set: s, failing: map[string]time.Time{}, swept: map[string]bool{}, free: map[string]bool{}}
	o.check = addonCheck{set: s, covers: func(a addon.Addon) bool { return a.IsOptional() && !o.theirs[a.Name] }}
	return o.run
}

func (o *optional) run(ctx context.Context, p *phase.Pass) error {
	if o.since.IsZero() {
		o.since = time.Now()
	}
	addons, _, err := o.set.applied(p)
	if err != nil || !slices.ContainsFunc(addons, func(a render.Addon) bool { return a.IsOptional() && a.TurnedOn }) {
		return err
	}
	for _, a := range addons {
		if a.Lacking != nil {
			p.Report(health.Warning(addonCode(a.Name), "%v", a.Lacking))
		}
	}
	if o.started = o.started || p.ByHand || time.Since(o.since) > startDelay || p.Results.ServicesWork && !importing(p.View, p.Self.Unit); !o.started {
		return health.Waiting("", "the optional add-ons wait for DNS and for their images").Because(health.DNSDown, health.KubeProxyDown)
	}
	if err := o.apply(ctx, p); err != nil {
		return err
	}
	return o.check.run(ctx, p)
}

// importing reports whether another node imports, or is about to import, the add-ons' images.
// A pod that came first would wait out the kubelet's back-off.
func importing(v relation.View, self ledger.Unit) bool {
	return slices.ContainsFunc(v.Nodes(), func(g ledger.Grant) bool {
		r := v.Records[g.Unit]
		awaitsDNS := slices.ContainsFunc(r.Conditions, func(c health.Condition) bool {
			return (c.Code == health.DNSDown || c.Code == health.KubeProxyDown) && c.Severity == health.SeverityWaiting
		})
		return g.Unit != self && (awaitsDNS || r.Status.State == relation.Maintenance && r.Status.Phase == node.PartsPhase)
	})
}

func (o *optional) apply(ctx context.Context, p *phase.Pass) error {
	keys, err := o.set.Secrets.Require()
	if err != nil {
		return err
	}
	o.theirs = map[string]bool{}
	return o.set.withGood(func(addons []render.Addon) error {
		for _, a := range addons {
			if !a.IsOptional() {
				continue
			}
			err := o.applyOne(ctx, p, keys, a)
			if err == nil {
				delete(o.failing, a.Name)
				continue
			}
			if o.failing[a.Name].IsZero() {
				o.failing[a.Name] = time.Now()
			}
			p.Report(unapplied(a.Name, err, time.Since(o.failing[a.Name])))
		}
		return nil
	})
}

// applyOne does what a trial would, for the changes that have none: a new cluster's start, and Ceph coming or going.
func (o *optional) applyOne(ctx context.Context, p *phase.Pass, keys *secrets.Keys, a render.Addon) error {
	ctx, cancel := context.WithTimeout(ctx, kube.Timeout)
	defer cancel()
	if len(a.Rendered) == 0 {
		delete(o.free, a.Name)
		if o.swept[a.Name] {
			return nil
		}
		err := keys.Kube.Objects.Uninstall(ctx, a.Dormant, p.Change)
		o.swept[a.Name] = err == nil && !p.DryRun
		return err
	}
	delete(o.swept, a.Name)
	if !o.free[a.Name] {
		err := keys.Kube.Objects.CheckFree(ctx, a.Rendered)
		if _, o.theirs[a.Name] = errors.AsType[*kube.Failure](err); o.theirs[a.Name] {
			p.Report(health.Warning(addonCode(a.Name), "%s turns on %s, which does not run: %v", a.TurnedOnBy(), a.Name, err))
			return nil
		} else if err != nil {
			return err
		}
		o.free[a.Name] = true
	}
	return keep(ctx, keys, a, p.Change)
}

// keep applies one add-on.
func keep(ctx context.Context, keys *secrets.Keys, a render.Addon, change kube.Changer) error {
	if err := certify(ctx, keys, a, change); err != nil {
		return err
	}
	return keys.Keeper.Keep(ctx, a.Rendered, change)
}

// unapplied is the condition of an add-on that has failed to apply for some time.
func unapplied(name string, err error, lasted time.Duration) health.Condition {
	if what, starting := kube.Starting(err); starting && lasted < startTimeout {
		return health.Waiting(addonCode(name), "%s waits for %s", name, what)
	}
	if lasted < refusalGrace {
		return health.Waiting(addonCode(name), "%s: %v", name, err)
	}
	return health.Failed(addonCode(name), "%s: %v", name, err).Healing()
}
