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
	Check:       checker(ParseDrainTimeout),
}

var masterRolloutOptions = []Option{
	drainTimeout,
	{
		Name:        OptCertificateLife,
		Description: "Life of the certificates of the control plane and the kubelets. They are renewed after two thirds of it.",
		Default:     "8760h",
		Check:       checker(ParseCertificateLife),
	},
	{
		Name:        OptHoldChanges,
		Description: "Under Juju, true holds a new payload and any application's new options until the apply action. The coven command has --dry-run instead.",
		Default:     "false",
		Check: func(s string) error {
			if s != "true" && s != "false" {
				return fmt.Errorf("%q is neither true nor false", s)
			}
			return nil
		},
	},
}

var workerRolloutOptions = []Option{
	drainTimeout,
	{
		Name:        OptMaxUnavailable,
		Description: "How many of these workers a rollout changes at once: a number, or a share such as 25%. The first goes alone.",
		Default:     "1",
		Check:       func(s string) error { _, err := ParseMaxUnavailable(s, 1); return err },
	},
}

var rolloutActions = []Action{
	{Name: ActApply, Description: "Apply the options and the payload that wait under hold-changes, the options that a rollback set aside, or those that are held since they delete or switch off something.", Params: []Param{
		{Name: ParamPlan, Type: String, Description: "The id that the plan action gave. If anything has changed since, nothing is applied."},
	}},
	{Name: ActHistory, Description: "List the revisions of the spec, with what each changed."},
	{Name: ActPlan, Description: "Show what the apply action would change, and which components would restart on each unit."},
	{Name: ActResumeRollout, Description: "Have a rollout that halted try again."},
	{Name: ActRollback, Description: "Apply the options of an earlier revision, as a new one.", Params: []Param{
		{Name: ParamRevision, Type: Integer, Description: "The revision; if left out, the last one with other options."},
		{Name: ParamDryRun, Type: Boolean, Description: "Only show the plan.", Default: "false"},
		{Name: ParamForce, Type: Boolean, Description: "Go on although objects or data would be deleted, or authentication, auditing or credentials dropped.", Default: "false"},
	}},
}

// ParseMaxUnavailable reads the max-unavailable option of an application with
// that many units. A share is rounded down, but never to none.
func ParseMaxUnavailable(s string, units int) (int, error) {
	digits, share := strings.CutSuffix(s, "%")
	n, err := strconv.Atoi(digits)
	if err != nil || n < 1 || share && n > 100 {
		return 1, fmt.Errorf("%q is neither a number from 1 nor a share from 1%% to 100%%", s)
	}
	if share {
		return max(1, units*n/100), nil
	}
	return n, nil
}

// ParseDrainTimeout reads the drain-timeout option.
func ParseDrainTimeout(s string) (time.Duration, error) {
	return parseSpan(s, "5s", "168h")
}

// ParseCertificateLife reads the certificate-lifetime option. The authorities last ten years.
func ParseCertificateLife(s string) (time.Duration, error) {
	return parseSpan(s, "3m", "43800h")
}

func parseSpan(s, least, most string) (time.Duration, error) {
	d, err := time.ParseDuration(s)
	// The bounds are well formed.
	lower, _ := time.ParseDuration(least)
	upper, _ := time.ParseDuration(most)
	if err != nil || d < lower || d > upper {
		return 0, fmt.Errorf("%q is not a time from %s to %s; write it in h, m or s", s, least, most)
	}
	return d, nil
}
