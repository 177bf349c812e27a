package command

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"coven/cli/deploy"
	"coven/cli/model"
	"coven/cli/progress"
	"coven/cli/proposal"
	"coven/cli/status"
	"coven/cli/wait"
	"coven/shared/agent/api"
	"coven/shared/ledger"
	"coven/shared/spec"
)

// changeFlags are those of a command that changes the spec.
type changeFlags struct {
	dryRun  *bool
	consent consent
	waits   *waitFlags
}

const dryRunUsage = "change nothing: show the changes to the spec, each unit's files and restarts, and what would be lost"

func addChangeFlags(cmd *cobra.Command) *changeFlags {
	return &changeFlags{cmd.Flags().Bool("dry-run", false, dryRunUsage), addConsent(cmd), addWaitFlags(cmd)}
}

// apply commits a change and waits for its rollout, or only shows its plan.
func apply(env *environment, cmd *cobra.Command, m *model.Model, o model.Observation, p ledger.Proposal, f *changeFlags) error {
	if *f.dryRun {
		return showChange(cmd, m, p)
	}
	if err := commit(env, cmd, m, p, f); err != nil {
		return err
	}
	revision := m.Ledger().Spec.Revision
	if err := env.await(cmd.Context(), m, f.waits, wait.Goal{Units: working(o)}); err != nil {
		return fmt.Errorf("%w\nThe change is committed, as revision %d", err, revision)
	}
	return nil
}

// commit makes a change, once the operator has agreed to what it loses.
func commit(env *environment, cmd *cobra.Command, m *model.Model, p ledger.Proposal, f *changeFlags) error {
	if err := f.consent.ask(m, api.LossQuery{Proposal: p}); err != nil {
		return err
	}
	return proposal.Commit(cmd.Context(), m, p, env.board)
}

// showChange prints the plan of a proposal, and the steps that would follow it.
func showChange(cmd *cobra.Command, m *model.Model, p ledger.Proposal, then ...string) error {
	preview, err := proposal.Rehearse(cmd.Context(), m, p)
	if err != nil {
		return err
	}
	preview.Steps = append(preview.Steps, then...)
	if f := cmd.Flags().Lookup("format"); f != nil && f.Changed && f.Value.String() != formatPlain {
		return write(cmd.OutOrStdout(), &format{value: f.Value.String()}, preview)
	}
	heading := "Nothing was changed. The command would:"
	if len(preview.Steps) == 0 {
		heading = "Nothing was changed. The spec is like that already."
	}
	return showPreview(cmd.OutOrStdout(), heading, preview)
}

func showDeployment(out io.Writer, name string, p proposal.Preview) error {
	if len(p.Steps) == 0 {
		return showPreview(out, "Model "+name+" exists and matches the bundle. Nothing was changed.", p)
	}
	return showPreview(out, "Model "+name+" exists. Nothing was changed. Deploying would:", p)
}

func showPreview(out io.Writer, heading string, p proposal.Preview) error {
	showSection(out, heading, p.Steps)
	if len(p.Kept) > 0 {
		showSection(out, "The model has these beyond the bundle, and keeps them:", p.Kept)
	}
	if p.Plan == nil {
		return nil
	}
	showSection(out, fmt.Sprintf("The agents' plan, from revision %d:", p.Plan.Revision), p.Plan.Lines())
	return checkWhole(p)
}

// checkWhole fails if a unit has no plan, since then its restarts are not known.
func checkWhole(p proposal.Preview) error {
	if p.Plan == nil {
		return nil
	}
	if i := slices.IndexFunc(p.Plan.Units, func(u api.UnitPlan) bool { return u.Failure != "" }); i >= 0 {
		return fmt.Errorf("the plan is not whole: %s has none", p.Plan.Units[i].Unit)
	}
	return nil
}

func diffBundleCommand(env *environment) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "diff-bundle BUNDLE",
		Short: "Compare a bundle with the model, and show the plan",
		Long: `Compare a bundle with the model. It shows what deploying the bundle would change in
the spec, which files would change and which components would restart on each unit,
and what only the model has. It changes nothing.`,
		Example: "  coven diff-bundle core.yaml --overlay site.yaml",
		Args:    needs(1, 1),
	}
	overlays, format := addOverlays(cmd), addFormat(cmd, formatPlain)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if _, err := env.home.Open(env.modelName); err != nil {
			return err
		}
		b, err := readBundle(env, args[0], *overlays)
		if err != nil {
			return err
		}
		_, preview, err := deploy.Rehearse(cmd.Context(), env.home, deploy.Deployment{Model: env.modelName, Bundle: b}, env.board)
		if err != nil {
			return err
		}
		if format.structured() {
			return write(cmd.OutOrStdout(), format, preview)
		}
		return showDeployment(cmd.OutOrStdout(), env.modelName, preview)
	}
	return cmd
}

// rehearsal is what deploy --dry-run prints as JSON or YAML. A new model has
// machines and a spec, and one that exists has the rest of the preview.
type rehearsal struct {
	Model      string `json:"model"`
	Exists     bool   `json:"exists"`
	Kubernetes string `json:"kubernetes"`
	proposal.Preview
	Machines []plannedMachine `json:"machines,omitempty"`
	Spec     *spec.Spec       `json:"spec,omitempty"`
}

type plannedMachine struct {
	ID    string   `json:"id"`
	Units []string `json:"units"`
	Host  string   `json:"host,omitempty"`
}

// rehearse is deploy with --dry-run.
func rehearse(env *environment, cmd *cobra.Command, d deploy.Deployment, kubernetes string, f *format) (err error) {
	r := rehearsal{Model: d.Model, Kubernetes: strings.TrimPrefix(kubernetes, "v")}
	if r.Exists, r.Preview, err = deploy.Rehearse(cmd.Context(), env.home, d, env.board); err != nil {
		return err
	}
	if !r.Exists {
		if err := r.describeNew(d); err != nil {
			return err
		}
	}
	switch out := cmd.OutOrStdout(); {
	case f.structured():
		return cmp.Or(write(out, f, r), checkWhole(r.Preview))
	case r.Exists:
		return showDeployment(out, d.Model, r.Preview)
	default:
		return r.showNew(out)
	}
}

func (r *rehearsal) describeNew(d deploy.Deployment) error {
	d, hosts, err := d.FitToHosts()
	if err != nil {
		return err
	}
	for id, units := range d.Units() {
		r.Machines = append(r.Machines, plannedMachine{ID: strconv.Itoa(id), Units: units})
	}
	for id, h := range hosts {
		r.Machines[id].Host = h.Target.String()
	}
	sealed, _ := d.Bundle.Spec.Seal()
	r.Steps, r.Spec = []string{"make model " + d.Model}, &sealed
	return nil
}

func (r *rehearsal) showNew(out io.Writer) error {
	fmt.Fprintf(out, "Model %s would run Kubernetes %s on these machines. Nothing was made.\n\n", r.Model, r.Kubernetes)
	rows := [][]string{{"Machine", "Units"}}
	for _, machine := range r.Machines {
		row := []string{machine.ID, strings.Join(machine.Units, ", ")}
		if machine.Host != "" {
			rows[0], row = append(rows[0][:2], "Host"), append(row, machine.Host)
		}
		rows = append(rows, row)
	}
	if err := status.Table(out, rows); err != nil {
		return err
	}
	fmt.Fprint(out, "\n# The completed spec. Deploying fills in its payload and revision.\n")
	return write(out, &format{value: formatYAML}, r.Spec)
}

// consent gets the operator's yes for what a command would delete or switch off.
type consent struct {
	cmd      *cobra.Command
	noPrompt *bool
}

func addConsent(cmd *cobra.Command) consent { return consent{cmd, addNoPrompt(cmd)} }

// ask names the losses that the masters foresee, after those that the caller
// knows of. If there are any, it needs a yes or --no-prompt.
func (c consent) ask(m *model.Model, q api.LossQuery, known ...string) error {
	losses, err := proposal.Losses(c.cmd.Context(), m, q)
	if proposal.IsUnanswered(err) && *c.noPrompt {
		fmt.Fprintln(c.cmd.ErrOrStderr(), "WARNING "+progress.Printable(err.Error()))
	} else if err != nil {
		return err
	}
	if losses = append(known, losses...); len(losses) == 0 {
		return nil
	}
	showSection(c.cmd.ErrOrStderr(), "In model "+m.Name+", this will:", losses)
	if *c.noPrompt {
		return nil
	}
	return confirm(c.cmd, "Continue [y/N]? ", "y", "yes")
}

func showSection(out io.Writer, heading string, lines []string) {
	fmt.Fprintln(out, heading)
	for _, line := range lines {
		fmt.Fprintln(out, "  "+progress.Printable(line))
	}
}
