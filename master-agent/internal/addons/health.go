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
)

// The phases that check the add-ons.
const (
	DNSPhase    = "dns-ready"
	HealthPhase = "addons-ready"
)

const (
	// refusalGrace is the time that a new service account or webhook has to start working.
	refusalGrace = 15 * time.Second
)

// addonCheck is the leader's phase that keeps checking some of the add-ons.
type addonCheck struct {
	set *Set
	// picks tells which add-ons it checks, by their names.
	picks func(name string) bool
	// refused holds since when the API has refused each add-on's pods.
	refused map[string]time.Time
	// lacking holds since when each add-on has lacked pods, or when its controller was last told to retry.
	lacking map[string]time.Time
}

// CheckDNS returns the phase that checks CoreDNS.
func (s *Set) CheckDNS() func(context.Context, *phase.Pass) error {
	return (&addonCheck{set: s, picks: func(name string) bool { return name == dnsAddon }}).run
}

// CheckOthers returns the phase that checks all other add-ons.
func (s *Set) CheckOthers() func(context.Context, *phase.Pass) error {
	return (&addonCheck{set: s, picks: func(name string) bool { return name != dnsAddon }}).run
}

func (a *addonCheck) run(ctx context.Context, p *phase.Pass) error {
	objects, workloads, err := a.set.applied(p)
	if err != nil || objects == nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, kube.Timeout)
	defer cancel()
	// With no pod network of Coven's, or no node that takes pods, the cause lies with the operator.
	excused := p.Cluster.Backend == catalog.NoBackend || dnsNodes(p.View.Ledger) == 0
	runs, refused, lacking := map[string]bool{}, map[string]time.Time{}, map[string]time.Time{}
	defer func() { a.refused, a.lacking = refused, lacking }()
	for _, o := range objects {
		name := o.GetName()
		if o.GetKind() == "APIService" && a.picks(name) && !excused {
			if cause, err := workloads.Unavailable(ctx, o); err == nil && cause != "" {
				p.Report(health.Waiting(codeAddonAPI, "the API cannot reach %s: %s", name, cause).Because(addonCode("metrics-server")))
			}
		}
		if kube.PodTemplate(o) == nil || !a.picks(name) {
			continue
		}
		state, err := workloads.State(ctx, o)
		if err != nil {
			return phase.Waiting("waiting for %s: %v", name, err)
		}
		addon := addonState{WorkloadState: state, name: name, everyNode: o.GetKind() == "DaemonSet", excused: excused}
		if state.Refusal != "" {
			refused[name] = cmp.Or(a.refused[name], time.Now())
			addon.refusedFor = time.Since(refused[name])
		}
		if state.Lacking {
			lacking[name] = cmp.Or(a.lacking[name], time.Now())
		}
		if state.Lacking && state.Refusal == "" && time.Since(lacking[name]) > refusalGrace {
			lacking[name] = time.Now()
			if err := p.Change("have the controller of "+name+" try its pods again", func() error { return workloads.Retry(ctx, o) }); err != nil {
				p.Warn("%v", err)
			}
		}
		runs[name] = !state.Idle && (addon.everyNode || !excused || state.Available > 0)
		if c, found := addon.judge(); found {
			p.Report(c)
		}
	}
	// This tells the nodes not to expect them.
	if a.picks(dnsAddon) && !runs[dnsAddon] {
		p.Report(health.Info(health.DNSOff, "the options leave Coven no CoreDNS to run"))
	} else if a.picks(dnsAddon) && workloads.HasNetworkPolicy(ctx, metav1.NamespaceSystem) {
		p.Report(health.Info(health.DNSOff, "a NetworkPolicy in kube-system may keep the hosts' queries from CoreDNS"))
	}
	if a.picks(kubeProxyAddon) && !runs[kubeProxyAddon] {
		p.Report(health.Info(health.KubeProxyOff, "the options leave Coven no kube-proxy to run"))
	}
	return nil
}

const (
	dnsAddon, kubeProxyAddon = "coredns", "kube-proxy"

	codeAddonAPI health.Code = "addon-api"
)

func addonCode(name string) health.Code { return health.Code("addon-" + name) }

type addonState struct {
	kube.WorkloadState
	name string
	// everyNode is set for a DaemonSet. Each node reports the lack of its own pod.
	everyNode bool
	// excused is set where pods cannot be expected to run.
	excused    bool
	refusedFor time.Duration
}

// judge finds a fault if the add-on does not serve, and a warning if only some of its pods fail.
func (s addonState) judge() (c health.Condition, found bool) {
	code, describe := addonCode(s.name), "see with kubectl: describe pods -n kube-system "+s.name
	down := !s.everyNode && s.Wanted > 0 && s.Available == 0
	switch {
	case s.Refusal != "" && s.refusedFor > refusalGrace:
		c = health.Blocked(code, "the API refuses the pods of %s: %s", s.name, s.Refusal).WithFix("mend what refuses them, or have it leave out the namespace kube-system")
		down = down || s.everyNode
	case s.Fault != "":
		c = health.Failed(code, "%s", s.Fault).WithFix("%s", describe).Healing()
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
