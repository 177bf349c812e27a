package ledger_test

import (
	"encoding/json"
	"fmt"
	"net/netip"
	"reflect"
	"slices"
	"strings"
	"testing"

	"coven/shared/catalog"
	"coven/shared/ledger"
	"coven/shared/spec"
	"coven/test/sample"
)

var viewer = ledger.Rights{Role: "view"}

func addUser(t *testing.T, l ledger.Ledger, name string, r ledger.Rights) (ledger.Ledger, ledger.User) {
	t.Helper()
	l, err := ledger.AddUser(l, name, r, ledger.Stamp{})
	sample.Check(t, err)
	u, err := l.Access.User(name)
	sample.Check(t, err)
	return l, u
}

func removeUser(t *testing.T, l ledger.Ledger, name string) ledger.Ledger {
	t.Helper()
	l, err := ledger.RemoveUser(l, name, ledger.Stamp{})
	sample.Check(t, err)
	return l
}

func changeOperators(t *testing.T, l ledger.Ledger, c ledger.OperatorChange) ledger.Ledger {
	t.Helper()
	l, err := ledger.ChangeOperators(l, c, ledger.Stamp{})
	sample.Check(t, err)
	return l
}

func masterOption(l ledger.Ledger, name, value string) ledger.Proposal {
	return sample.Configure("master", catalog.Master, l.Spec.WithMasterOption(name, value).Master().Options)
}

func TestANameThatIsUsedAgainHasAnotherIdentity(t *testing.T) {
	l, first := addUser(t, sample.Ledger(t), "alice", viewer)
	if again, _ := addUser(t, l, "alice", viewer); again.Version != l.Version {
		t.Error("adding a user twice made two ledgers")
	}
	saved := l
	l = removeUser(t, l, "alice")
	if again := removeUser(t, l, "alice"); again.Version != l.Version || len(saved.Access.Users) != 1 {
		t.Error("removing a user twice made two ledgers, or changed the old one")
	}
	l, second := addUser(t, l, "alice", viewer)
	if first.Identity() != "coven:user:alice:1" || second.Identity() != "coven:user:alice:2" {
		t.Errorf("the identities are %s and %s", first.Identity(), second.Identity())
	}

	var readers []string
	for _, listed := range []string{"a", "a b", "b", "a b"} {
		l = sample.Apply(t, l, masterOption(l, catalog.OptMetricsReaders, listed))
		readers = append(readers, l.Access.ReaderIdentity("a"))
	}
	if want := []string{"coven:metrics:a:3", "coven:metrics:a:3", "coven:metrics:a", "coven:metrics:a:5"}; !slices.Equal(readers, want) {
		t.Errorf("the reader was %v", readers)
	}
}

func TestBadUsersAreRefused(t *testing.T) {
	l, _ := addUser(t, sample.Ledger(t), "alice", viewer)
	for _, c := range []struct {
		name   string
		rights ledger.Rights
		want   string
	}{
		{"alice", ledger.Rights{Role: "edit"}, "exists, with other rights"},
		{"Bob", viewer, "is not a name"},
		{"bob:1", viewer, "is not a name"},
		{"../bob", viewer, "is not a name"},
		{"bob", ledger.Rights{Role: "system:node"}, "is not a role"},
		{"bob", ledger.Rights{Role: catalog.ClusterAdmin, Namespaces: []string{"web"}}, "give the role admin"},
		{"bob", ledger.Rights{Role: "view", Namespaces: []string{""}}, "is not a namespace's name"},
		{"bob", ledger.Rights{Role: "view", Groups: []string{"system:masters"}}, "the cluster's own"},
		{"bob", ledger.Rights{Role: "view", Groups: []string{"kubeadm:cluster-admins"}}, "the cluster's own"},
		{"bob", ledger.Rights{Role: "view", Groups: []string{"coven:unit:worker/0"}}, "the cluster's own"},
		{"bob", ledger.Rights{Role: "view", Groups: []string{"dev"}}, "refuse-removed=true"},
	} {
		_, err := ledger.AddUser(l, c.name, c.rights, ledger.Stamp{})
		sample.WantFault(t, err, c.want)
	}
	_, err := ledger.RemoveUser(l, "alise", ledger.Stamp{})
	sample.WantFault(t, err, "alice")

	l = sample.Apply(t, l, masterOption(l, catalog.OptRefuseRemoved, "true"))
	_, err = ledger.AddUser(l, "bob", ledger.Rights{Role: "view", Groups: []string{"dev"}}, ledger.Stamp{})
	sample.WantFault(t, err, "wait for the rollout")
	l, _ = addUser(t, ledger.WithoutRollout(l), "bob", ledger.Rights{Role: "view", Groups: []string{"dev"}})
	_, err = ledger.Apply(l, masterOption(l, catalog.OptRefuseRemoved, "false"))
	sample.WantFault(t, err, "user bob would keep")
	_, err = ledger.Apply(l, masterOption(l, catalog.OptAPIArgs, "authorization-mode=Node,RBAC"))
	sample.WantFault(t, err, "without authorization-mode")
}

func TestTheSharedIdentityEndsWithTheFirstOperatorToGo(t *testing.T) {
	l, second := sample.Ledger(t), sample.Public("second")
	if !l.Access.SharedRemoved {
		t.Error("a new model has the shared identity")
	}
	l.Access = ledger.Access{}
	stays := ledger.NamedOperators(l)[0].Identity()
	l = changeOperators(t, l, ledger.OperatorChange{Add: second})
	l = changeOperators(t, l, ledger.OperatorChange{Rename: second, Name: "oscar"})
	l, _ = addUser(t, l, "alice", viewer)
	if l = removeUser(t, l, "alice"); l.Access.SharedRemoved {
		t.Error("the shared identity ended though no operator was removed")
	}
	for name, want := range map[string]string{"oscar": "another operator", "root": "no operator made", "a b": "is not a name"} {
		_, err := ledger.ChangeOperators(l, ledger.OperatorChange{Rename: sample.Public("operator"), Name: name}, ledger.Stamp{})
		sample.WantFault(t, err, want)
	}
	l = changeOperators(t, l, ledger.OperatorChange{Remove: second})
	if left := ledger.NamedOperators(l); !l.Access.SharedRemoved || len(left) != 1 || left[0].Identity() != stays {
		t.Errorf("after the removal: %+v", l.Access)
	}
}

func TestARestoreKeepsRemovalsAndGivesNoSerialNumberTwice(t *testing.T) {
	saved, err := ledger.Found(sample.Ledger(t), ledger.Identity{ID: "ca", EtcdID: 1})
	sample.Check(t, err)
	saved, _ = addUser(t, saved, "alice", viewer)
	newest, forgotten := addUser(t, removeUser(t, saved, "alice"), "bob", viewer)
	r := ledger.Restoration{Saved: saved, Self: "master/0", EtcdID: 2, Lost: []ledger.Unit{"worker/1"}, Holds: func(spec.SecretRef) bool { return true }}

	l, _, err := ledger.Restore(newest, r)
	sample.Check(t, err)
	_, err = l.Access.User("alice")
	sample.WantFault(t, err, "was removed")
	if want := []string{"restore the cluster's data", "finish the removal of worker/1"}; !slices.Equal(l.Opening.Changes, want) {
		t.Errorf("the history has %q", l.Opening.Changes)
	}

	l, _, err = ledger.Restore(saved, r)
	sample.Check(t, err)
	if _, bob := addUser(t, l, "bob", viewer); bob.Serial <= forgotten.Serial {
		t.Errorf("the new bob has the number %d, and the forgotten one %d", bob.Serial, forgotten.Serial)
	}
}

func TestRemovalsDoNotFillTheLedger(t *testing.T) {
	l, err := ledger.AddFence(sample.Revoke(t, sample.Ledger(t), "worker/1"), ledger.Fence{Unit: "worker/1"})
	sample.Check(t, err)
	saved, subnets := sample.Ledger(t), map[netip.Prefix]bool{}
	churn := func(times int) int {
		for range times {
			var g ledger.Grant
			l, g = sample.Grow(t, l, "worker")
			subnets[g.Subnet] = true
			l, _ = addUser(t, sample.Revoke(t, l, g.Unit), "alice", viewer)
			l = removeUser(t, l, "alice")
		}
		data, err := json.Marshal(l)
		sample.Check(t, err)
		return len(data)
	}
	full := churn(400)
	clear(subnets)
	// Only the numbers have grown longer.
	if later := churn(400); later > full+1000 || len(subnets) < 200 {
		t.Errorf("the ledger grew from %d to %d bytes; its nodes had %d subnets", full, later, len(subnets))
	}
	if l.Revoked[0].Unit != "worker/1" || !l.IsRevoked("worker/2") || l.IsRevoked("worker/0") || l.IsRevoked("worker/802") || l.IsRevoked("worker/x") {
		t.Errorf("the list starts with %v, and has forgotten %+v", l.Revoked[0], l.Forgotten)
	}
	_, err = ledger.Apply(l, sample.Admit(sample.Enrol("worker/2")))
	sample.WantFault(t, err, "never reused")

	l.Fences = nil
	if churn(1); !slices.Equal(ledger.ReusedNodeNames(l, saved), []string{"worker-1"}) {
		t.Errorf("a restore would delete the Nodes %v", ledger.ReusedNodeNames(l, saved))
	}
}

func TestEventsDescribeACommit(t *testing.T) {
	l := sample.Ledger(t)
	grown, _ := sample.Grow(t, l, "worker")
	withUser, _ := addUser(t, l, "alice", ledger.Rights{Role: "edit", Namespaces: []string{"web", "db"}})
	leaving := sample.Apply(t, l, sample.Depart(false, "worker/0", "worker/1"))
	shared := l
	shared.Access.SharedRemoved = false
	for _, c := range []struct {
		old, next ledger.Ledger
		want      string
	}{
		{l, l, ""},
		{l, grown, "add unit worker/2"},
		{l, leaving, "remove unit worker/0, worker/1"},
		{leaving, sample.Apply(t, leaving, sample.Depart(true, "worker/0")), "remove unit worker/0 by force"},
		{leaving, sample.Apply(t, leaving, ledger.Proposal{Stay: []ledger.Unit{"worker/1"}}), "call off the removal of worker/1"},
		{leaving, sample.Revoke(t, leaving, "worker/0"), "finish the removal of worker/0"},
		{l, sample.Apply(t, l, sample.Move("worker/0", sample.SpareAddress)), "move unit worker/0 to 192.0.2.9"},
		{l, withUser, "add user alice as edit in db,web"},
		{withUser, removeUser(t, withUser, "alice"), "remove user alice"},
		{shared, removeUser(t, shared, ledger.SharedIdentity), "remove the shared identity coven:operator"},
		{l, changeOperators(t, l, ledger.OperatorChange{Rename: l.Operators[0], Name: "olga"}), fmt.Sprintf("rename operator operator-%x to olga", l.Operators[0][:4])},
	} {
		if e := ledger.EventOf(c.old, c.next, ledger.Stamp{}); strings.Join(e.Changes, "; ") != c.want || e.Notable() != (c.want != "") {
			t.Errorf("got %q, want %q", e.Changes, c.want)
		}
	}
	if want := []string{"add unit e2e/0, master/0, master/1, worker/0, worker/1"}; !reflect.DeepEqual(l.Opening.Changes, want) {
		t.Errorf("the first ledger has %q", l.Opening.Changes)
	}
}
