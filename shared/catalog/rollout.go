package catalog

import (
	"fmt"
	"strconv"
	"strings"
	"time"
)

// The names of the options and actions that concern rollouts.
const (
	OptMaxUnavailable  = "max-unavailable"
	OptDrainTimeout    = "drain-timeout"
	OptCertificateLife = "certificate-lifetime"
	OptHoldChanges     = "hold-changes"

	ActApply         = "apply"
	ActHistory       = "history"
	ActPlan          = "plan"
	ActResumeRollout = "resume-rollout"
	ActRollback      = "rollback"

	ParamRevision = "revision"
	ParamPlan     = "plan"
	ParamDryRun   = "dry-run"
)

var drainTimeout = Option{
	Name:        OptDrainTimeout,
	Description: "How long a rollout may drain one of these nodes before it gives up and halts.",
	Default:     "10m",
	parse:       into(durationBetween(5*time.Second, 168*time.Hour, "5s to 168h"), func(s *Settings, v time.Duration) { s.DrainTimeout = v }),
}

var masterRolloutOptions = []Option{
	drainTimeout,
	{
		Name:        OptCertificateLife,
		Description: "Life of the certificates of the control plane and the kubelets. They are renewed after two thirds of it.",
		Default:     "8760h",
		parse:       into(durationBetween(3*time.Minute, 43800*time.Hour, "3m to 43800h"), func(s *Settings, v time.Duration) { s.CertificateLife = v }),
	},
	authorityLife,
	{
		Name:        OptHoldChanges,
		Description: "Under Juju, true holds a new payload and any application's new options until the apply action. The coven command has --dry-run instead.",
		Default:     "false",
		parse:       into(parseStrictBool, func(s *Settings, v bool) { s.HoldChanges = v }),
	},
}

var workerRolloutOptions = []Option{
	drainTimeout,
	{
		Name:        OptMaxUnavailable,
		Description: "How many of these workers a rollout changes at once: a number, or a share such as 25%. The first goes alone.",
		Default:     "1",
		parse:       into(parseShare, func(s *Settings, v Share) { s.MaxUnavailable = v }),
	},
}

var rolloutActions = []Action{
	{Name: ActApply, Description: "Apply the options and the payload that wait under hold-changes, the options that a rollback set aside, or those that are held since they delete or switch off something.", Params: []Param{
		{Name: ParamPlan, Type: String, Description: "The id that the plan action gave. If anything has changed since, nothing is applied."},
	}},
	{Name: ActHistory, Description: "List who changed the options, the units, the users and the keys, and when."},
	{Name: ActPlan, Description: "Show what the apply action would change, and which components would restart on each unit."},
	{Name: ActResumeRollout, Description: "Have a rollout that halted try again."},
	rotate,
	{Name: ActRollback, Description: "Apply the options of an earlier revision, as a new one.", Params: []Param{
		{Name: ParamRevision, Type: Integer, Description: "The revision; if left out, the last one with other options."},
		{Name: ParamDryRun, Type: Boolean, Description: "Only show the plan.", Default: "false"},
		{Name: ParamForce, Type: Boolean, Description: "Go on although objects or data would be deleted, or authentication, auditing or credentials dropped.", Default: "false"},
	}},
}

// Share is a number of units, or a percentage of them.
type Share struct {
	Number  int
	Percent bool
}

// Of is the share of that many units. It is rounded down, but is at least one.
func (s Share) Of(units int) int {
	if s.Percent {
		return max(1, units*s.Number/100)
	}
	return max(1, s.Number)
}

func parseShare(s string) (Share, error) {
	digits, percent := strings.CutSuffix(s, "%")
	n, err := strconv.Atoi(digits)
	if err != nil || n < 1 || percent && n > 100 {
		return Share{}, fmt.Errorf("%q is neither a number from 1 nor a share from 1%% to 100%%", s)
	}
	return Share{n, percent}, nil
}

func parseStrictBool(s string) (bool, error) {
	if s != "true" && s != "false" {
		return false, fmt.Errorf("%q is neither true nor false", s)
	}
	return s == "true", nil
}

// durationBetween returns a parser. bounds is how its errors word least and most.
func durationBetween(least, most time.Duration, bounds string) func(string) (time.Duration, error) {
	return func(s string) (time.Duration, error) {
		d, err := time.ParseDuration(s)
		if err != nil || d < least || d > most {
			return 0, fmt.Errorf("%q is not a time from %s; write it in h, m or s", s, bounds)
		}
		return d, nil
	}
}
