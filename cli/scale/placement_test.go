package scale

import (
	"fmt"
	"strings"
	"testing"

	"coven/cli/model"
	"coven/cli/provider"
	"coven/cli/provider/fleet"
	"coven/test/models"
)

func TestPlace(t *testing.T) {
	for _, c := range []struct {
		provider, app string
		units         int
		to, hosts     string
		want          string
	}{
		{app: "worker", units: 2, to: "new 3", want: "[local 3] <nil>"},
		{app: "e2e", units: 2, to: "worker/1 0", want: "[2 0] <nil>"},
		{app: "worker", units: 1, to: "0", want: "machine 0 holds master/0"},
		{app: "e2e", units: 1, to: "worker/0", want: "machine 1 holds e2e/0"},
		{app: "e2e", units: 2, to: "2 worker/1", want: "machine 2 is named twice"},
		{app: "worker", units: 1, to: "9", want: `has no machine "9"`},
		{app: "worker", units: 1, to: "worker/9", want: "has no unit worker/9"},
		{app: "worker", units: 2, to: "ssh:u@a", want: "[u@a local] <nil>"},
		{app: "worker", units: 2, to: "ssh:u@a ssh:A", want: "host A is named twice"},
		{app: "worker", units: 1, to: "ssh:-oProxyCommand=x", want: "is not a host"},
		{app: "worker", units: 1, to: "provider:absent", want: "coven-provider-absent on the PATH"},
		{provider: "ssh", app: "worker", units: 1, want: "pass --to ssh:USER@HOST"},
		{provider: "ssh", app: "worker", hosts: "a b=master c=worker", want: "[c a] <nil>"},
		{provider: "ssh", app: "worker", units: 2, hosts: "a b=master", want: "too few free hosts"},
		{provider: "ssh", app: "worker", hosts: "a=wroker", want: `did you mean "worker"?`},
	} {
		m, err := model.Home{Dir: t.TempDir()}.At("prod")
		if err != nil {
			t.Fatal(err)
		}
		m.Machines = fleet.Open(fleet.Config{Dir: m.Dir, Provider: c.provider})
		places, err := place(m, models.Deployed(t), Addition{App: c.app, Units: c.units, To: strings.Fields(c.to), Source: provider.Source{Hosts: models.Hosts(c.hosts)}}, models.Quiet{})
		var names []string
		for _, s := range places {
			switch {
			case s.host != nil:
				names = append(names, s.host.Target.String())
			case s.machine != "":
				names = append(names, s.machine)
			default:
				names = append(names, "local")
			}
		}
		if got := fmt.Sprint(names, err); !strings.Contains(got, c.want) {
			t.Errorf("%+v: got %s", c, got)
		}
	}
}
