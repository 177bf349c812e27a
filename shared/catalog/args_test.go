package catalog

import (
	"maps"
	"strings"
	"testing"
	"time"
)

func TestCompleteFillsInDefaults(t *testing.T) {
	given := Args{ParamForce: "true"}
	got, err := pause.Complete(given)
	if err != nil || got.Seconds(ParamTimeout) != 5*time.Minute || !got.Bool(ParamForce) {
		t.Errorf("got %v, %v", got, err)
	}
	if !maps.Equal(given, Args{ParamForce: "true"}) {
		t.Errorf("the given arguments became %v", given)
	}
	if got, err := pause.Complete(nil); err != nil || got.Bool(ParamForce) {
		t.Errorf("no arguments give %v, %v", got, err)
	}
}

func TestBadActionsAndArguments(t *testing.T) {
	for _, c := range []struct {
		action string
		args   Args
		want   string
	}{
		{"puase", nil, `has no action "puase"; did you mean "pause"?`},
		{ActTest, nil, "has no action"},
		{ActPause, Args{ParamTimeout: "1m"}, "give a whole number"},
		{ActPause, Args{ParamTimeout: "0"}, "give a whole number"},
		{ActPause, Args{ParamTimeout: "9999999999"}, "give a whole number"},
		{ActPause, Args{ParamForce: "yes"}, "give true or false"},
		{ActPause, Args{"timout": "1"}, `did you mean "timeout"?`},
		{ActResume, Args{ParamForce: "true"}, "takes no parameters"},
		{ActMoveUnit, Args{ParamUnit: "worker/0"}, "needs address=VALUE"},
		{ActAddUser, Args{ParamName: "bob", ParamRole: "edit", ParamNamespace: ""}, "namespace is empty"},
		{ActAddUser, Args{ParamName: "bob", ParamRole: "edit", ParamNamespace: " , "}, "namespace is empty"},
		{ActGetKubeconfig, Args{ParamUser: ""}, "user is empty"},
		{ActGetKubeconfig, Args{ParamUser: "bob", ParamTTL: ""}, "ttl is empty"},
	} {
		a, err := master.FindAction(c.action)
		if err == nil {
			_, err = a.Complete(c.args)
		}
		if err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s %v gives %v, want %q", c.action, c.args, err, c.want)
		}
	}
}
