package agent

import (
	"fmt"
	"slices"

	"coven/shared/agent/phase"
	"coven/shared/catalog"
	"coven/shared/health"
	"coven/shared/relation"
)

// Related blocks a unit whose application has no kube-control relation.
func Related(p *phase.Pass) error {
	if s, app := p.View.Spec, p.Self.Unit.App(); !s.Controlled(app) {
		fix := fmt.Sprintf("integrate %[2]s:%[1]s %[3]s:%[1]s", catalog.KubeControl, s.MasterApp(), app)
		return health.Blocked(health.Unrelated, "no %s relation", catalog.KubeControl).WithFix("run: %s", p.View.Command(fix))
	}
	return nil
}

// Control returns what the masters publish on kube-control.
func Control(p *phase.Pass) (relation.ControlBag, error) {
	bags := []*relation.ControlBag{p.Record.Control}
	for _, g := range p.View.Masters() {
		bags = append(bags, p.View.Records[g.Unit].Control)
	}
	for _, bag := range bags {
		if bag != nil && p.View.TrustsCA(bag.CA) {
			return *bag, nil
		}
	}
	// The masters publish a moment after a rotation has changed the authorities. Their last word serves until then.
	if i := slices.IndexFunc(bags, func(bag *relation.ControlBag) bool { return bag != nil }); i >= 0 && p.View.CAHash != "" {
		return *bags[i], nil
	}
	return relation.ControlBag{}, phase.Waiting("waiting for a master to publish the cluster on %s", catalog.KubeControl)
}
