package charmed

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"coven/shared/catalog"
)

// app names an application after its charm. Each option is NAME=VALUE.
func app(charm string, options ...string) Application {
	a := Application{Name: charm, Charm: charm, Units: 1}
	for _, o := range options {
		name, text, _ := strings.Cut(o, "=")
		a.Options = append(a.Options, Value{Name: name, Text: text, Set: true})
	}
	return a
}

// having is a catalog whose nodes have just these options, so that the tests
// hold as the real one grows.
func having(options ...catalog.Option) func(catalog.Role) catalog.Charm {
	return func(role catalog.Role) catalog.Charm {
		c := catalog.ForRole(role)
		if role.IsNode() {
			c.Options = options
		}
		return c
	}
}

func settings(t Translation) (list []string) {
	for _, s := range t.Settings {
		list = append(list, s.App+" "+s.Option+"="+s.Value)
	}
	return list
}

func loses(t Translation, part string) bool {
	return strings.Contains(strings.Join(t.Report.Losses("v1.37.2"), "\n"), part)
}

func TestCatalogOptionsMapByThemselves(t *testing.T) {
	apps := []Application{
		app("containerd", "http_proxy=p"),
		app("etcd", "port=2379", "channel=3.4/stable"),
		app(controlPlane, "api-extra-args=v=2", "brand-new=x"),
		app("kubernetes-worker"),
	}
	before, _ := translate(apps, having())
	if len(before.Faults) != 3 {
		t.Errorf("without the options: %+v", before)
	}
	after, _ := translate(apps, having(
		catalog.Option{Name: "api-extra-args"}, catalog.Option{Name: "brand-new"}, catalog.Option{Name: "http-proxy"},
		catalog.Option{Name: "enable-metrics", Default: "false"}, catalog.Option{Name: optChannel},
	))
	want := []string{
		"kubernetes-control-plane http-proxy=p", "kubernetes-worker http-proxy=p",
		"kubernetes-control-plane api-extra-args=v=2", "kubernetes-control-plane brand-new=x", "kubernetes-control-plane enable-metrics=true",
	}
	if got := settings(after); !slices.Equal(got, want) || len(after.Faults) > 0 {
		t.Errorf("got %q and %+v", got, after)
	}
}

func TestIngressRunsIfAnyWorkersAskForIt(t *testing.T) {
	// Each word is the option of one application of workers, with "-" for its default.
	for values, want := range map[string]bool{"True": true, "-": true, "false": false, "false true": true, "true false": true, "no -": true, "no no": false} {
		apps := []Application{app(controlPlane)}
		for i, value := range strings.Fields(values) {
			workers := Application{Name: fmt.Sprint("pool", i), Charm: "kubernetes-worker"}
			workers.Options = []Value{{Name: "ingress", Text: value, Set: value != "-"}}
			apps = append(apps, workers)
		}
		got, _ := Translate(apps)
		if on := slices.Contains(settings(got), controlPlane+" ingress=true"); on != want || loses(got, "Traefik") != want || len(got.Faults) > 0 {
			t.Errorf("%s: got %+v", values, got)
		}
	}
}

func TestFates(t *testing.T) {
	const worker = "kubernetes-worker"
	for _, c := range []struct {
		app           Application
		becomes, loss string
		lost          bool
	}{
		{app(worker, "ingress=True"), outcomeLost, "ingress controller", true},
		{app(worker, "ingress=no"), outcomeMet, "ingress controller", false},
		{app(worker, "ingress=no", "nginx-image=mine"), outcomeLost, "ingress controller", true},
		{app(worker, "sysctl={}"), outcomeMet, "kernel settings", false},
		{app(controlPlane, "allow-privileged=True"), outcomeMet, "privileged", false},
		{app(controlPlane, "allow-privileged=auto"), outcomeLost, "privileged", true},
		{app(controlPlane, "audit-policy="), outcomeMet, "audit log", false},
		{app(controlPlane, "authorization-mode=Node,RBAC"), outcomeMet, "dashboard", true},
		{app("calico", "veth-mtu=1400"), outcomeLost, "MTU", true},
		{app("flannel", "nagios_context=x"), "no effect: nothing reports to Nagios", "kinds of policy", false},
		{app("canal", "vni=0"), outcomeMet, "kinds of policy", true},
	} {
		got, _ := translate([]Application{c.app}, having())
		last := len(c.app.Options) - 1
		if len(got.Faults) > 0 || got.Report.Options[last].Becomes != c.becomes || loses(got, c.loss) != c.lost {
			t.Errorf("%+v: got %+v", c.app, got)
		}
	}
	for _, option := range []string{"allow-privileged=false", "audit-policy=kind: Policy", "authorization-mode=AlwaysAllow", "dns-provider=none", "sysctl={a: 1}"} {
		if got, _ := translate([]Application{app(controlPlane, option)}, having()); len(got.Faults) != 1 {
			t.Errorf("%s: got %+v", option, got)
		}
	}
}

func TestKubernetesVersion(t *testing.T) {
	for _, c := range []struct{ option, charm, want string }{
		{"channel=1.29/stable", "1.37/stable", "Kubernetes 1.29: the cluster runs 1.37"},
		{"channel=1.3/edge", "", "Kubernetes 1.3: the cluster runs 1.37"},
		{"labels=", "1.31/edge", "Kubernetes 1.31: the cluster runs 1.37"},
		{"channel=latest/edge", "", "channel picks: the cluster runs 1.37"},
		{"channel=1.37/stable", "", ""},
	} {
		a := app("kubernetes-worker", c.option)
		a.Channel = c.charm
		got, _ := Translate([]Application{a, app("etcd", "channel=3.4/stable")})
		if !loses(got, c.want) || loses(got, "the cluster runs") != (c.want != "") {
			t.Errorf("%+v: got %q", c, got.Report.Losses("v1.37.2"))
		}
	}
}

// TestNoOptionGoesInSilence runs the whole table against the real catalog.
func TestNoOptionGoesInSilence(t *testing.T) {
	for _, c := range charms {
		others := []Application{app("coven-master"), app("coven-worker")}
		if c.Role == catalog.Master {
			others = others[1:]
		}
		if got, _ := Translate(append(others, app(c.Name))); len(got.Faults) > 0 {
			t.Errorf("%s is refused with its defaults: %v", c.Name, got.Faults)
		}
		seen := map[string]bool{}
		for _, row := range c.options {
			if seen[row.name] {
				t.Errorf("%s has two rows for %s", c.Name, row.name)
			}
			seen[row.name] = true
			got, _ := Translate(append(others, app(c.Name, row.name+"=odd")))
			told := fmt.Sprint(got.Faults)
			if len(got.Faults) == 0 {
				told = fmt.Sprint(got.Report.Options[0])
			}
			hasFix := len(got.Faults) == 0 || strings.Contains(told, "; ") && !strings.Contains(told, "no application takes")
			if !strings.Contains(told, Place{c.Name, row.name}.String()) || !hasFix || slices.Contains(got.Report.losses, "") {
				t.Errorf("%s of %s: %s", row.name, c.Name, told)
			}
		}
	}
}
