package catalog

import (
	"errors"
	"fmt"
	"regexp"
	"slices"

	"github.com/kballard/go-shellquote"
)

// The parameters of the test action. Those from focus to extra are the Kubernetes e2e charm's.
const (
	ParamCheckTimeout = "check-timeout"
	ParamSuite        = "suite"
	ParamFocus        = "focus"
	ParamSkip         = "skip"
	ParamParallelism  = "parallelism"
	ParamExtra        = "extra"
	ParamImages       = "images"
	ParamKubeconfig   = "kubeconfig"
)

// The test action's results that are files on the unit's machine.
const (
	ResultLog   = "log"
	ResultJUnit = "junit"
)

// StandInPort is where an e2e unit serves stand-in images, during a run that uses them.
const StandInPort = 7733

// Suite is a set of tests.
type Suite string

// The suites.
const (
	BuiltIn     Suite = "built-in"
	Security    Suite = "security"
	Conformance Suite = "conformance"
	Storage     Suite = "storage"
	Upstream    Suite = "upstream"
)

// IsUpstream reports whether the suite is of upstream's tests, which a unit must be given first.
func (s Suite) IsUpstream() bool { return s != BuiltIn && s != Security }

// Images is where upstream's tests get theirs.
type Images string

// The sources of images.
const (
	AutoImages     Images = "auto"
	OfficialImages Images = "official"
	StandInImages  Images = "stand-in"
)

var upstreamParams = []Param{
	{Name: ParamFocus, Type: String, Description: "A regular expression: run only upstream's tests whose names match."},
	{Name: ParamSkip, Type: String, Description: "A regular expression: leave out upstream's tests whose names match.", Default: `\[Flaky\]`},
	{Name: ParamParallelism, Type: Integer, Description: "How many of upstream's tests run at once; serial ones run alone, last. By default as many as suit the machine, up to 25."},
	{Name: ParamTimeout, Type: Integer, Description: "Seconds that upstream's tests may take in all.", Default: "30000"},
	{Name: ParamExtra, Type: String, Description: "More arguments for e2e.test, quoted as in a shell."},
	{Name: ParamImages, Type: String, Description: "The test images: official, stand-in, or auto for the official ones if a node can pull them.", Default: string(AutoImages)},
	{Name: ParamKubeconfig, Type: String, Description: "A file on the unit's machine: run upstream's tests on that cluster instead."},
}

var testAction = Action{
	Name:        ActTest,
	Description: "Validate the cluster, with Coven's own checks or with upstream's end-to-end tests.",
	Params: append([]Param{
		{Name: ParamSuite, Type: String, Description: "built-in, security, conformance, storage for upstream's tests of Ceph's volumes, or upstream for all its other tests. By default built-in, or upstream if focus is given."},
		{Name: ParamCheckTimeout, Type: Integer, Description: "Seconds that each built-in check may take, or the security suite to read one node.", Default: "90"},
	}, upstreamParams...),
	Check: checkTest,
}

// Suite is the one that the test action's args select.
func (a Args) Suite() Suite {
	switch {
	case a[ParamSuite] != "":
		return Suite(a[ParamSuite])
	case a[ParamFocus] != "":
		return Upstream
	}
	return BuiltIn
}

// Images reads that parameter of the test action.
func (a Args) Images() Images { return Images(a[ParamImages]) }

// Words splits a parameter of completed args as a shell would, but expands nothing.
func (a Args) Words(name string) []string {
	// Complete has checked the quotes.
	words, _ := shellquote.Split(a[name])
	return words
}

var reportFlag = regexp.MustCompile(`^--?report-(dir|prefix)(=|$)`)

func checkTest(args Args) error {
	switch suite := args.Suite(); suite {
	case BuiltIn, Security:
		for _, p := range upstreamParams {
			if args[p.Name] != p.Default {
				return fmt.Errorf("%s is for upstream's tests; leave it out, or select those with %s=%s", p.Name, ParamSuite, Conformance)
			}
		}
	case Conformance, Storage, Upstream:
	default:
		return fmt.Errorf("%s=%q is not valid; give %s, %s, %s, %s or %s", ParamSuite, suite, BuiltIn, Security, Conformance, Storage, Upstream)
	}
	for _, name := range []string{ParamFocus, ParamSkip} {
		if _, err := regexp.Compile(args[name]); err != nil {
			return fmt.Errorf(`%s is not valid: %w; write a bracket in a test's name as \[`, name, err)
		}
	}
	if _, err := shellquote.Split(args[ParamExtra]); err != nil {
		return fmt.Errorf("%s is not valid: %w; quote it as in a shell", ParamExtra, err)
	}
	if word := slices.IndexFunc(args.Words(ParamExtra), reportFlag.MatchString); word >= 0 {
		return fmt.Errorf("%s would move the report that the action reads; leave it out of %s", args.Words(ParamExtra)[word], ParamExtra)
	}
	if !slices.Contains([]Images{AutoImages, OfficialImages, StandInImages}, args.Images()) {
		return fmt.Errorf("%s=%q is not valid; give %s, %s or %s", ParamImages, args.Images(), AutoImages, OfficialImages, StandInImages)
	}
	if args[ParamKubeconfig] != "" && args.Images() == StandInImages {
		return errors.New("only the unit's own cluster can pull stand-in images; leave out images, or kubeconfig")
	}
	return nil
}
