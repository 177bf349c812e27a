package catalog

import (
	"fmt"
	"strings"
	"testing"
)

func TestTheTestActionsParametersSelectASuite(t *testing.T) {
	for _, c := range []struct {
		args Args
		want string
	}{
		{nil, "built-in [] <nil>"},
		{Args{ParamFocus: "DNS"}, "upstream [] <nil>"},
		{Args{ParamSuite: "conformance", ParamExtra: `-v=2 'a b' $(id)`}, `conformance ["-v=2" "a b" "$(id)"] <nil>`},
		{Args{ParamSuite: "built-in", ParamFocus: "DNS"}, "focus is for upstream's tests"},
		{Args{ParamSuite: "security", ParamCheckTimeout: "30"}, "security [] <nil>"},
		{Args{ParamSuite: "security", ParamKubeconfig: "/k"}, "kubeconfig is for upstream's tests"},
		{Args{ParamTimeout: "60"}, "timeout is for upstream's tests"},
		{Args{ParamSuite: "Conformance"}, "give built-in, security, conformance, storage or upstream"},
		{Args{ParamFocus: "DNS", ParamSkip: "[Slow"}, "skip is not valid"},
		{Args{ParamFocus: "DNS", ParamExtra: "'open"}, "quote it as in a shell"},
		{Args{ParamFocus: "DNS", ParamExtra: "--report-dir /x"}, "would move the report"},
		{Args{ParamFocus: "DNS", ParamImages: "own"}, "give auto, official or stand-in"},
		{Args{ParamFocus: "DNS", ParamImages: "stand-in", ParamKubeconfig: "/k"}, "only the unit's own cluster"},
	} {
		args, err := testAction.Complete(c.args)
		if got := fmt.Sprintf("%s %q %v", args.Suite(), args.Words(ParamExtra), err); !strings.Contains(got, c.want) {
			t.Errorf("%v gives %s, want %s", c.args, got, c.want)
		}
	}
}
