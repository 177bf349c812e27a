package model

import (
	"fmt"
	"strings"
	"testing"

	"coven/cli/bundle"
	"coven/cli/provider"
	"coven/cli/provider/fleet"
)

type quiet struct{}

func (quiet) Set(string, string) {}
func (quiet) Note(string)        {}
func (quiet) Live() bool         { return false }

// hostsOf reads NAME or NAME=APP.
func hostsOf(words string) (hosts []provider.Host) {
	for word := range strings.FieldsSeq(words) {
		name, app, _ := strings.Cut(word, "=")
		hosts = append(hosts, provider.Host{Target: provider.Target{Host: name}, App: app})
	}
	return hosts
}

func TestSpots(t *testing.T) {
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
		m, err := Home{Dir: t.TempDir()}.at("prod")
		if err != nil {
			t.Fatal(err)
		}
		m.Machines = fleet.Open(fleet.Config{Dir: m.dir, Provider: c.provider})
		spots, err := m.spots(deployed(t), Addition{App: c.app, Units: c.units, To: strings.Fields(c.to), Source: provider.Source{Hosts: hostsOf(c.hosts)}}, quiet{})
		var places []string
		for _, s := range spots {
			switch {
			case s.host != nil:
				places = append(places, s.host.Target.String())
			case s.machine != "":
				places = append(places, s.machine)
			default:
				places = append(places, "local")
			}
		}
		if got := fmt.Sprint(places, err); !strings.Contains(got, c.want) {
			t.Errorf("%+v: got %s", c, got)
		}
	}
}

func coreLike() *bundle.Bundle {
	b := testBundle()
	b.Machines = []bundle.Machine{{Units: []string{"master"}}, {Units: []string{"worker"}}, {Units: []string{"worker"}}, {Units: []string{"e2e"}}}
	return b
}

func targets(seats []*provider.Host) (names []string) {
	for _, h := range seats {
		if h != nil {
			names = append(names, h.Target.Host)
		}
	}
	return names
}

func TestSeated(t *testing.T) {
	for hosts, want := range map[string]string{
		"a b c d e":          "[[master/0] [worker/0] [worker/1] [e2e/0]] [a b c d] <nil>",
		"a b=e2e c d=master": "[[master/0] [worker/0] [worker/1] [e2e/0]] [d a c b] <nil>",
		"a b c":              "[[master/0 e2e/0] [worker/0] [worker/1]] [a b c] <nil>",
		"a b":                "1 more free hosts are needed (for worker)",
		"a b c=e2e":          "1 more free hosts are needed (for worker)",
	} {
		b := coreLike()
		d, seats, err := Deployment{Bundle: b, Source: provider.Source{Hosts: hostsOf(hosts)}}.Seated()
		if got := fmt.Sprint(d.Units(), targets(seats), err); !strings.Contains(got, want) || len(b.Machines[0].Units) != 1 {
			t.Errorf("%s: got %s, want %s", hosts, got, want)
		}
	}
}

func TestAHostThatWasMissedGetsItsUnit(t *testing.T) {
	d := Deployment{Bundle: coreLike(), Source: provider.Source{Hosts: hostsOf("a b c d e")}}
	for _, c := range [][3]string{{"e2e worker", "c d e", "[d c]"}, {"worker", "e", "[e]"}, {"worker worker", "c d", "[c d]"}} {
		if got := fmt.Sprint(targets(reseat(d, strings.Fields(c[0]), hostsOf(c[1])))); got != c[2] {
			t.Errorf("%s on %s: got %s, want %s", c[0], c[1], got, c[2])
		}
	}
}
