package addons

import (
	"context"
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
	// failing has, by add-on, since when it cannot be applied.
	failing map[string]time.Time
	// withoutCeph is set once the add-ons that need Ceph were uninstalled for the lack of one.
	withoutCeph bool
	// free has the add-ons for Ceph whose objects were seen to be nobody else's.
	free map[string]bool
}

// Optional returns the phase that applies and checks the optional add-ons.
func (s *Set) Optional() func(context.Context, *phase.Pass) error {
	return (&optional{set: s, check: addonCheck{set: s, covers: addon.Addon.IsOptional}, failing: map[string]time.Time{}, free: map[string]bool{}}).run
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
		return health.Waiting("", "the optional add-ons wait for DNS and for their images").Because(health.DNSDown, health.KubeProxyDown, node.CodeAddonImages)
	}
	if err := o.apply(ctx, p); err != nil {
		return err
	}
	return o.check.run(ctx, p)
}

// importing reports whether another node is about to import the add-ons' images.
// A pod that came first would wait out the kubelet's back-off.
func importing(v relation.View, self ledger.Unit) bool {
	return slices.ContainsFunc(v.Nodes(), func(g ledger.Grant) bool {
		c, found := v.Records[g.Unit].Conditions.Find(node.CodeAddonImages)
		return g.Unit != self && found && c.Severity == health.SeverityWaiting
	})
}

func (o *optional) apply(ctx context.Context, p *phase.Pass) error {
	keys, err := o.set.Secrets.Require()
	if err != nil {
		return err
	}
	return o.set.withGood(func(l ledger.Ledger, addons []render.Addon) error {
		for _, a := range addons {
			if !a.IsOptional() {
				continue
			}
			ctx, cancel := context.WithTimeout(ctx, kube.Timeout)
			err := o.checkFree(ctx, keys, a)
			if err == nil {
				err = keep(ctx, keys, a, p.Change)
			}
			cancel()
			if err == nil {
				delete(o.failing, a.Name)
				continue
			}
			if o.failing[a.Name].IsZero() {
				o.failing[a.Name] = time.Now()
			}
			p.Report(unapplied(a.Name, err, time.Since(o.failing[a.Name])))
		}
		return o.followCeph(ctx, p, keys, l, addons)
	})
}

// checkFree keeps an add-on that comes with Ceph from taking over someone else's objects. No option changes then, so no trial checks it.
func (o *optional) checkFree(ctx context.Context, keys *secrets.Keys, a render.Addon) (err error) {
	if a.When == addon.WhenCeph && !o.free[a.Name] {
		err = keys.Kube.Objects.CheckFree(ctx, a.Rendered)
	}
	o.free[a.Name] = err == nil && len(a.Rendered) > 0
	return err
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

// followCeph uninstalls what the add-ons had for a Ceph that is disconnected. No option changes then, so no trial does it.
func (o *optional) followCeph(ctx context.Context, p *phase.Pass, keys *secrets.Keys, l ledger.Ledger, addons []render.Addon) error {
	if o.withoutCeph = o.withoutCeph && !l.UsesCeph(); o.withoutCeph || l.UsesCeph() {
		return nil
	}
	l.Storage = new(ledger.Storage)
	withCeph, err := o.set.Render(l, l.Rollout.Addons)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, kube.Timeout)
	defer cancel()
	err = keys.Kube.Objects.Uninstall(ctx, without(withCeph, render.Objects(addons)), p.Change)
	o.withoutCeph = err == nil && !p.DryRun
	return err
}
