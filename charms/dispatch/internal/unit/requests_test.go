package unit

import (
	"crypto/sha256"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"coven/charms/dispatch/internal/hook"
	"coven/shared/catalog"
	"coven/shared/ledger"
	"coven/shared/relation"
	"coven/shared/spec"
)

func applying(unit ledger.Unit) publishedApplicant {
	key := sha256.Sum256([]byte(unit))
	e := ledger.Enrolment{Unit: unit, Key: key, Address: netip.AddrFrom4([4]byte{192, 168, key[0], key[1]}), Node: strings.ReplaceAll(string(unit), "/", "-")}
	return publishedApplicant{applicant{Enrolment: e, Payload: "p"}, unit}
}

// settled is two masters and two workers, on which Juju and the cluster agree.
func settled(t *testing.T) (*jujuModel, *snapshot) {
	t.Helper()
	master, worker := spec.Application{Role: catalog.Master}, spec.Application{Role: catalog.Worker}
	s := spec.Spec{
		Payload: "p", Applications: map[string]spec.Application{"master": master, "worker": worker},
		Relations: []spec.Relation{{Endpoint: catalog.KubeControl, Provider: "master", Requirer: "worker"}},
	}
	l, err := ledger.NewForJuju("test", s.Complete(), applying("master/0").Enrolment)
	m := &jujuModel{units: map[ledger.Unit]bool{}, apps: []application{
		{name: "master", offer: offer{Application: &master, Leader: "master/0"}, members: []ledger.Unit{"master/1"}},
		{name: "worker", offer: offer{Application: &worker, Leader: "worker/0"}, members: []ledger.Unit{"worker/0", "worker/1"}},
	}}
	seen := &snapshot{alive: []ledger.Unit{"master/0", "master/1", "worker/0", "worker/1"}}
	seen.view.Records = map[ledger.Unit]relation.Record{}
	for _, unit := range seen.alive {
		if m.units[unit] = true; err == nil {
			l, err = ledger.Apply(l, ledger.Proposal{Admit: []ledger.Enrolment{applying(unit).Enrolment}})
		}
		seen.view.Records[unit] = relation.Record{Peers: &relation.PeersBag{Etcd: relation.Voter}}
	}
	if err != nil {
		t.Fatal(err)
	}
	seen.view.Ledger = l
	return m, seen
}

func without(units []ledger.Unit, unit ledger.Unit) []ledger.Unit {
	return slices.DeleteFunc(units, func(u ledger.Unit) bool { return u == unit })
}

func forget(m *jujuModel, app int, unit ledger.Unit) {
	delete(m.units, unit)
	m.apps[app].members = without(m.apps[app].members, unit)
}

func TestWhatAMasterProposes(t *testing.T) {
	for _, c := range []struct {
		name string
		edit func(*jujuModel, *snapshot)
		want string
	}{
		{"nothing differs", func(*jujuModel, *snapshot) {}, ""},
		{"a unit is silent", func(_ *jujuModel, s *snapshot) { s.alive = without(s.alive, "worker/1") }, ""},
		{"this master has not heard of a unit yet", func(m *jujuModel, s *snapshot) { m.apps[1].members, s.alive = nil, nil }, ""},
		{"a worker is dying", func(m *jujuModel, _ *snapshot) { m.units["worker/1"] = false }, "remove worker/1"},
		{"a master is dying", func(m *jujuModel, _ *snapshot) { m.units["master/1"] = false }, ""},
		{"a live worker was forced out", func(m *jujuModel, _ *snapshot) { forget(m, 1, "worker/1") }, "remove worker/1"},
		{"a live master was forced out", func(m *jujuModel, _ *snapshot) { forget(m, 0, "master/1") }, "remove master/1 by force"},
		{"a dead unit was forced out", func(m *jujuModel, s *snapshot) {
			forget(m, 1, "worker/1")
			s.alive = without(s.alive, "worker/1")
		}, "remove worker/1 by force"},
		{"the relation is going, and its units are silent", func(m *jujuModel, s *snapshot) {
			forget(m, 1, "worker/0")
			forget(m, 1, "worker/1")
			m.apps[1].offer, s.alive = offer{}, nil
		}, ""},
		{"the relation is gone, and its units are silent", func(m *jujuModel, s *snapshot) {
			forget(m, 1, "worker/0")
			forget(m, 1, "worker/1")
			m.apps, s.alive = m.apps[:1], nil
		}, "remove relation master:kube-control worker:kube-control"},
		{"a leaving unit died, and its application is gone", func(m *jujuModel, s *snapshot) {
			forget(m, 1, "worker/1")
			m.apps, s.alive, s.view.Spec.Relations, s.view.Grants[3].Removal = m.apps[:1], nil, nil, ledger.Leaving
		}, "remove worker/1 by force"},
		{"a unit applies", func(m *jujuModel, _ *snapshot) {
			m.units["worker/2"], m.apps[1].applicants = true, []publishedApplicant{applying("worker/2")}
		}, "admit worker/2"},
		{"a dying unit applies", func(m *jujuModel, _ *snapshot) {
			m.units["worker/2"], m.apps[1].applicants = false, []publishedApplicant{applying("worker/2")}
		}, ""},
		{"a unit applies with another payload", func(m *jujuModel, _ *snapshot) {
			a := applying("worker/2")
			a.Payload = "q"
			m.units["worker/2"], m.apps[1].applicants = true, []publishedApplicant{a}
		}, "payload q is attached, and the cluster runs p; attach the same to all applications with juju attach-resource"},
		{"a unit applies with the payload that is held", func(m *jujuModel, s *snapshot) {
			a := applying("worker/2")
			a.Payload, s.view.HeldPayload = "q", "q"
			m.units["worker/2"], m.apps[1].applicants = true, []publishedApplicant{a}
		}, "payload q is attached, and the cluster runs p; the upgrade is held, and the unit joins after the apply action"},
		{"units apply while the control plane is upgraded", func(m *jujuModel, s *snapshot) {
			s.view.Rollout.Addons.Payload = "o"
			m.units["master/2"], m.apps[0].applicants = true, []publishedApplicant{applying("master/2")}
			m.units["worker/2"], m.apps[1].applicants = true, []publishedApplicant{applying("worker/2")}
		}, "admit worker/2"},
		{"a worker applies as a master", func(m *jujuModel, _ *snapshot) {
			a := applying("master/2")
			a.from = "worker/1"
			m.apps[1].applicants = []publishedApplicant{a}
		}, "cannot admit master/2, which the masters know as worker/1; deploy it in their model"},
		{"an option changes", func(m *jujuModel, _ *snapshot) {
			m.apps[1].offer.Application.Options = spec.Options{catalog.OptLabels: "a=b"}
		}, "configure worker"},
		{"an application's options were never valid", func(m *jujuModel, _ *snapshot) {
			m.units["gpu/0"], m.apps = true, append(m.apps, application{name: "gpu", offer: offer{Leader: "gpu/0"}, applicants: []publishedApplicant{applying("gpu/0")}})
		}, ""},
	} {
		m, s := settled(t)
		c.edit(m, s)
		var got []string
		for _, r := range m.requests(*s) {
			switch next, err := s.apply(r.Proposal); {
			case r.fault != nil:
				got = append(got, r.fault.Error())
			case err != nil:
				got = append(got, err.Error())
			case next.Version == s.view.Version:
			case r.Depart != nil && r.Depart.Force:
				got = append(got, r.what+" by force")
			default:
				got = append(got, r.what)
			}
		}
		if text := strings.Join(got, "; "); text != c.want {
			t.Errorf("%s: got %q, want %q", c.name, text, c.want)
		}
	}
}

func TestAnotherMasterStandsInForALeaderThatCannotPropose(t *testing.T) {
	for name, edit := range map[string]func(*jujuModel, *snapshot){
		"has not joined": func(_ *jujuModel, s *snapshot) { delete(s.view.Records, "master/0") },
		"is lost":        func(_ *jujuModel, s *snapshot) { s.alive = without(s.alive, "master/0") },
		"is dying":       func(m *jujuModel, _ *snapshot) { m.units["master/0"] = false },
	} {
		m, s := settled(t)
		if !m.mayConfigure(*s, "master/0") || m.mayConfigure(*s, "master/1") {
			t.Fatal("a leader that is well is not the only one that may configure")
		}
		if edit(m, s); !m.mayConfigure(*s, "master/1") {
			t.Errorf("nobody stands in for a leader that %s", name)
		}
	}
}

func TestWhenAClusterEnds(t *testing.T) {
	type units = map[ledger.Unit]bool
	for _, c := range []struct {
		name                 string
		own, related         units
		master, ends, refuse bool
	}{
		{"one master of two", units{"m/0": false, "m/1": true}, units{"w/0": false}, true, false, false},
		{"the last master of a cluster in use", units{"m/0": false}, units{"w/0": true, "w/1": false}, true, false, true},
		{"a master of a model that is destroyed", units{"m/0": false, "m/1": false}, units{"w/0": false}, true, true, false},
		{"a worker of a model that is destroyed", units{"w/0": false}, units{"m/0": false}, false, true, false},
		{"the last worker", units{"w/0": false}, units{"m/0": true}, false, false, false},
		{"a worker with no relation", units{"w/0": false}, nil, false, false, false},
	} {
		if ends, err := ending(hook.Goal{Own: c.own, Related: c.related}, c.master, false); ends != c.ends || (err != nil) != c.refuse {
			t.Errorf("%s: got %t, %v", c.name, ends, err)
		}
	}
	if ends, err := ending(hook.Goal{Own: units{"m/0": false}}, true, true); ends || err == nil {
		t.Errorf("the masters' application, with workers that run on: got %t, %v", ends, err)
	}
}
