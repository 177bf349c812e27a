package catalog

import (
	"cmp"
	"reflect"
	"slices"
	"testing"
)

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
			if o.parse == nil {
				t.Errorf("%s %s has no parser", c.Name, o.Name)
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
		for _, port := range []uint16{c.Ports.Gossip, c.Ports.API, c.Ports.Metrics, c.Ports.MetricsProxy} {
			if owner, taken := owners[port]; taken && port != 0 {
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

// A declaration that is copied, and keeps the other option's field, would leave its own field zero.
func TestEachFieldOfSettingsHasOneOption(t *testing.T) {
	examples := map[string]string{
		OptAPIEndpoint: "k8s", OptAllowPublicAddresses: "true", OptCloudProvider: ExternalCloud, "enable-metrics": "true", OptHoldChanges: "true",
		OptEnableAdmission: "A", OptDisableAdmission: "A", OptEtcdQuota: "1GiB", OptCRISocket: "/run/a.sock",
		OptProxyConfig: "{}", OptKubeletConfig: "{}", OptAddonPatches: "{kind: A, name: b, drop: true}",
		OptAuditPolicy: "{apiVersion: audit.k8s.io/v1, kind: Policy, rules: [{level: None}]}", OptMetricsReaders: "prometheus",
	}
	examples[OptBackupDestination], examples[OptBackupRecipients], examples[OptBackupCA] = "/mnt", exampleIdentity(t).Recipient().String(), exampleAuthority(t)
	examples[OptExtraRuntimes] = "{crun: {binary: /usr/bin/crun}}"
	examples[OptAPIVIP] = "192.0.2.7"
	for name := range restrictedFlags {
		examples[name] = "v=2"
	}
	owners := map[string][]string{}
	for _, o := range append(slices.Clone(master.Options), workerRolloutOptions[1:]...) {
		var s Settings
		if err := o.Read(&s, cmp.Or(examples[o.Name], o.Default)); err != nil {
			t.Error(err)
		}
		for field, value := range reflect.ValueOf(s).Fields() {
			if !value.IsZero() {
				owners[field.Name] = append(owners[field.Name], o.Name)
			}
		}
	}
	for field := range reflect.TypeFor[Settings]().Fields() {
		// The add-ons' options share one field, in which each has its own key.
		if len(owners[field.Name]) != 1 && field.Name != "Addons" {
			t.Errorf("%s is set by %q", field.Name, owners[field.Name])
		}
	}
}
