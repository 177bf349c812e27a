package addons

import (
	"cmp"
	"context"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"coven/master-agent/internal/kube"
	"coven/shared/agent/phase"
	"coven/shared/catalog"
	"coven/shared/health"
	"coven/templates/addon"
)

// The phases that check the add-ons.
const (
	DNSPhase    = "dns-ready"
	HealthPhase = "addons-ready"
)

// refusalGrace is the time that a new service account or webhook has to start working.
const refusalGrace = 15 * time.Second

const codeAddonAPI health.Code = "addon-api"

// addonCheck is the leader's phase that keeps checking some of the add-ons.
type addonCheck struct {
	set    *Set
	covers func(addon.Addon) bool
	// faults holds the timers of each workload that was checked in the last pass.
	faults map[string]faultTimes
}

type faultTimes struct {
	// refused is since when the API has refused the workload's pods.
	refused time.Time
	// lacking is since when it has lacked pods, or when its controller was last told to retry.
	lacking time.Time
}

// CheckDNS returns the phase that checks CoreDNS.
func (s *Set) CheckDNS() func(context.Context, *phase.Pass) error {
	return (&addonCheck{set: s, covers: func(a addon.Addon) bool { return a.Health.ServesDNS }}).run
}

// CheckOthers returns the phase that checks the other add-ons that every cluster has.
func (s *Set) CheckOthers() func(context.Context, *phase.Pass) error {
	return (&addonCheck{set: s, covers: func(a addon.Addon) bool { return !a.Health.ServesDNS && !a.IsOptional() }}).run
}

func (c *addonCheck) run(ctx context.Context, p *phase.Pass) error {
	addons, workloads, err := c.set.applied(p)
	if err != nil || addons == nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, kube.Timeout)
	defer cancel()
	// With no pod network of Coven's, or no node that takes pods, the cause lies with the operator.
	excused := p.Cluster.Backend == catalog.NoBackend || dnsNodes(p.View.Ledger) == 0
	before := c.faults
	c.faults = map[string]faultTimes{}
	for _, a := range addons {
		if !c.covers(a.Addon) {
			continue
		}
		runs := false
		for _, o := range a.Rendered {
			if o.GetKind() == "APIService" && !excused {
				if cause, since, err := workloads.Unavailable(ctx, o); err == nil && cause != "" {
					p.Report(unreachable(a.Name, o.GetName(), cause, time.Since(since)))
				}
			}
			if kube.PodTemplate(o) == nil {
				continue
			}
			state := addonState{addon: a.Name, name: o.GetName(), namespace: o.GetNamespace(), everyNode: o.GetKind() == "DaemonSet", probed: a.Health.Unchecked != "", excused: excused}
			if state.WorkloadState, err = workloads.State(ctx, o); err != nil {
				p.Report(health.Waiting(addonCode(a.Name), "waiting for %s: %v", state.name, err))
				runs = true
				continue
			}
			times, retry := before[kube.Describe(o)].next(state.WorkloadState, time.Now())
			if c.faults[kube.Describe(o)] = times; retry {
				if err := p.Change("have the controller of "+state.name+" try its pods again", func() error { return workloads.Retry(ctx, o) }); err != nil {
					p.Warn("%v", err)
				}
			}
			state.refusedFor = time.Since(times.refused)
			if condition, found := state.judge(); found {
				p.Report(condition)
			}
			runs = runs || !state.Idle && (state.everyNode || !excused || state.Available > 0)
		}
		// These conditions tell the nodes not to probe the add-on.
		if code := health.Code(a.Health.Unchecked); code != "" && !runs {
			p.Report(health.Info(code, "the options leave Coven no %s to run", a.Health.Title))
		} else if a.Health.ServesDNS && workloads.HasNetworkPolicy(ctx, metav1.NamespaceSystem) {
			p.Report(health.Info(code, "a NetworkPolicy in kube-system may keep the hosts' queries from %s", a.Health.Title))
		}
	}
	return nil
}

// next returns the timers after a look at the workload, and whether its controller is to be told to retry.
func (t faultTimes) next(s kube.WorkloadState, now time.Time) (next faultTimes, retry bool) {
	if s.Refusal != "" {
		next.refused = cmp.Or(t.refused, now)
	}
	if s.Lacking {
		next.lacking = cmp.Or(t.lacking, now)
	}
	if retry = s.Lacking && s.Refusal == "" && now.Sub(next.lacking) > refusalGrace; retry {
		next.lacking = now
	}
	return next, retry
}

// unreachable is the condition of an add-on whose own API has not answered for some time.
func unreachable(addon, api, cause string, lasted time.Duration) health.Condition {
	c := health.Waiting(codeAddonAPI, "the API cannot reach %s: %s", api, cause).Because(addonCode(addon))
	if lasted > startTimeout {
		c.Severity, c.Heals = health.SeverityError, true
	}
	return c
}

func addonCode(name string) health.Code { return health.Code("addon-" + name) }

// addonState is how one workload of an add-on is doing.
type addonState struct {
	kube.WorkloadState
	addon, name, namespace string
	// everyNode is set for a DaemonSet, and probed if each node reports the lack of its own pod.
	everyNode, probed bool
	// excused is set where pods cannot be expected to run.
	excused    bool
	refusedFor time.Duration
}

// judge finds a fault if the add-on does not serve, and a warning if only some of its pods fail.
func (s addonState) judge() (c health.Condition, found bool) {
	code, describe := addonCode(s.addon), "see with kubectl: describe pods -n "+s.namespace+" "+s.name
	// Only the leader looks after such a DaemonSet.
	unprobed := s.everyNode && !s.probed
	down := s.Wanted > 0 && s.Available == 0 && (!s.everyNode || unprobed && !s.excused)
	switch {
	case s.Refusal != "" && s.refusedFor > refusalGrace:
		c = health.Blocked(code, "the API refuses the pods of %s: %s", s.name, s.Refusal).WithFix("mend what refuses them, or have it leave out the namespace %s", s.namespace)
		down = down || s.everyNode
	case s.Fault != "":
		c = health.Failed(code, "%s", s.Fault).WithFix("%s", describe).Healing()
		// An image can be loaded only into a cluster that exists, so its lack must not fail the deploy.
		down = down && (!unprobed || !s.Unpulled)
	case unprobed && s.Idle:
		c = health.Warning(code, "no node can run %s", s.name).WithFix("add a worker with no taints, or change its nodeSelector or tolerations with %s", catalog.OptAddonPatches)
	case down:
		c = health.Waiting(code, "%s has no ready pod", s.name).WithFix("%s", cmp.Or(s.Pending, describe))
	default:
		return c, false
	}
	if !down || s.excused && !s.everyNode {
		c.Severity, c.Heals = health.SeverityWarning, false
	}
	return c, true
}
