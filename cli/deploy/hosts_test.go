package deploy

import (
	"fmt"
	"strings"
	"testing"

	"coven/cli/bundle"
	"coven/cli/provider"
	"coven/test/models"
)

func coreLike() *bundle.Bundle {
	b := models.Bundle()
	b.Machines = []bundle.Machine{{Units: []string{"master"}}, {Units: []string{"worker"}}, {Units: []string{"worker"}}, {Units: []string{"e2e"}}}
	return b
}

func targets(assigned []*provider.Host) (names []string) {
	for _, h := range assigned {
		if h != nil {
			names = append(names, h.Target.Host)
		}
	}
	return names
}

func TestFitToHosts(t *testing.T) {
	for hosts, want := range map[string]string{
		"a b c d e":          "[[master/0] [worker/0] [worker/1] [e2e/0]] [a b c d] <nil>",
		"a b=e2e c d=master": "[[master/0] [worker/0] [worker/1] [e2e/0]] [d a c b] <nil>",
		"a b c":              "[[master/0 e2e/0] [worker/0] [worker/1]] [a b c] <nil>",
		"a b":                "1 more free hosts are needed (for worker)",
		"a b c=e2e":          "1 more free hosts are needed (for worker)",
	} {
		b := coreLike()
		d, assigned, err := Deployment{Bundle: b, Source: provider.Source{Hosts: models.Hosts(hosts)}}.FitToHosts()
		if got := fmt.Sprint(d.Units(), targets(assigned), err); !strings.Contains(got, want) || len(b.Machines[0].Units) != 1 {
			t.Errorf("%s: got %s, want %s", hosts, got, want)
		}
	}
}

func TestAHostThatWasMissedGetsItsUnit(t *testing.T) {
	d := Deployment{Bundle: coreLike(), Source: provider.Source{Hosts: models.Hosts("a b c d e")}}
	for _, c := range [][3]string{{"e2e worker", "c d e", "[d c]"}, {"worker", "e", "[e]"}, {"worker worker", "c d", "[c d]"}} {
		if got := fmt.Sprint(targets(reassignHosts(d, strings.Fields(c[0]), models.Hosts(c[1])))); got != c[2] {
			t.Errorf("%s on %s: got %s, want %s", c[0], c[1], got, c[2])
		}
	}
}
