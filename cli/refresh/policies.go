package refresh

import (
	"context"
	"fmt"

	"coven/cli/model"
	"coven/cli/progress"
	"coven/shared/catalog"
	"coven/shared/install"
	"coven/shared/ledger"
)

// namePolicies tells the operator which NetworkPolicies will begin to count when the units are refreshed.
func namePolicies(ctx context.Context, m *model.Model, o model.Observation, units []ledger.Grant, out progress.Reporter) {
	if !install.BeginsEnforcement(o.View, units) {
		return
	}
	var masters []install.Machine
	for _, g := range o.View.Masters() {
		if machine, _ := o.Machine(g.Machine); machine.Running {
			masters = append(masters, m.Machines.Machine(g.Machine).Installer())
		}
	}
	// Older masters refuse the option, and older workers ignore it.
	turnOff := "To turn enforcement off, run this as soon as the masters are refreshed, even before the other units are: " +
		m.Command(fmt.Sprintf("config %s %s=false", o.View.Spec.MasterApp(), catalog.OptNetworkPolicy))
	for _, line := range install.PolicyNotice(ctx, masters, turnOff) {
		out.Note(progress.Printable(line))
	}
}
