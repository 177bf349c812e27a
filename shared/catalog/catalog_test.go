package catalog

import "testing"

func TestLookups(t *testing.T) {
	for _, c := range Charms() {
		if byName, ok := ByName(c.Name); !ok || byName.Role != c.Role || ForRole(c.Role).Name != c.Name {
			t.Errorf("%s is not found by name and by role", c.Name)
		}
	}
	if _, ok := ByName("master"); ok || ForRole("etcd").Name != "" {
		t.Error("an unknown charm is found")
	}
	if _, ok := ForRole(E2E).Action("test"); !ok {
		t.Error("e2e has no test action")
	}
}

func TestDefaultsPassTheirChecks(t *testing.T) {
	for _, c := range Charms() {
		for _, o := range c.Options {
			if o.Check == nil {
				continue
			}
			if err := o.Check(o.Default); err != nil {
				t.Errorf("%s %s: %v", c.Name, o.Name, err)
			}
		}
	}
}

func TestRolesCanShareAMachine(t *testing.T) {
	owners := map[uint16]string{APIServerPort: "the API server"}
	for _, c := range Charms() {
		for _, port := range []uint16{c.Ports.Gossip, c.Ports.API, c.Ports.Metrics} {
			if owner, taken := owners[port]; taken {
				t.Errorf("%s and %s both use port %d", owner, c.Name, port)
			}
			owners[port] = c.Name
		}
	}
}

// A relation in a spec has one endpoint name for both of its ends.
func TestEndpointsOfOneNameShareAnInterface(t *testing.T) {
	interfaces := map[string]string{}
	for _, c := range Charms() {
		for _, e := range c.Endpoints {
			if other, seen := interfaces[e.Name]; seen && other != e.Interface {
				t.Errorf("%s has the interfaces %s and %s", e.Name, other, e.Interface)
			}
			interfaces[e.Name] = e.Interface
		}
	}
}
