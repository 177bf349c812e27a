package shutout

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	authorizationv1 "k8s.io/api/authorization/v1"

	"coven/shared/access"
	"coven/shared/catalog"
	"coven/shared/ledger"
	"coven/test/sample"
)

func TestTheAgentOnlyDenies(t *testing.T) {
	l := sample.Revoke(t, sample.Ledger(t), "worker/1")
	onNode := func(node string) map[string]authorizationv1.ExtraValue {
		return map[string]authorizationv1.ExtraValue{access.NodeNameKey: {node}}
	}
	for _, c := range []struct {
		caller authorizationv1.SubjectAccessReviewSpec
		want   string
	}{
		{authorizationv1.SubjectAccessReviewSpec{User: "system:node:worker-1", Groups: []string{"coven:unit:worker/1"}}, "this unit was removed from its model (worker/1)"},
		{authorizationv1.SubjectAccessReviewSpec{User: "system:node:worker-0", Groups: []string{"coven:unit:worker/0"}}, ""},
		{authorizationv1.SubjectAccessReviewSpec{User: "account", Extra: onNode("worker-1")}, "this pod's node, worker-1, was removed from this cluster"},
		{authorizationv1.SubjectAccessReviewSpec{User: "account", Extra: onNode("worker-0")}, ""},
	} {
		if got := judge(l, c.caller); got.Allowed || got.Denied != (c.want != "") || got.Reason != c.want {
			t.Errorf("%v: got %+v", c.caller, got)
		}
	}
}

func TestGapsAreReported(t *testing.T) {
	for _, c := range []struct {
		option, args string
		removed      bool
		want         string
	}{
		{"true", "", true, ""},
		{"false", "", false, ""},
		{"false", "", true, "can still read"},
		{"true", "authorization-mode=Node,RBAC", false, "has no effect"},
		{"false", "authorization-mode=Node,RBAC", true, ""},
	} {
		l := sample.Ledger(t)
		if c.removed {
			l = sample.Revoke(t, l, "worker/1")
		}
		l.Spec = l.Spec.WithMasterOption(catalog.OptRefuseRemoved, c.option).WithMasterOption(catalog.OptAPIArgs, c.args)
		if gap, found := findGap(l); found != (c.want != "") || !strings.Contains(gap.Cause, c.want) {
			t.Errorf("%+v: got %q", c, gap.Cause)
		}
	}
}

func TestWhichChangesEndStreams(t *testing.T) {
	l := sample.Ledger(t)
	withUser, err := ledger.AddUser(l, "alice", ledger.Rights{Role: "view"}, ledger.Stamp{})
	sample.Check(t, err)
	evicted, heir := sample.Apply(t, l, sample.Depart(true, "worker/1")), sample.Enrol("worker/2")
	heir.Address = sample.Enrol("worker/1").Address
	for name, c := range map[string]struct {
		old, now ledger.Ledger
		want     string
	}{
		"a new user":                     {l, withUser, "[] false"},
		"a removed user":                 {withUser, l, "[] true"},
		"a drain":                        {l, sample.Apply(t, l, sample.Depart(false, "worker/1")), "[] false"},
		"a removal by force":             {l, evicted, "[10.1.3.0/24 172.18.0.1/32] false"},
		"its end":                        {evicted, sample.Revoke(t, evicted, "worker/1"), "[] false"},
		"an e2e unit":                    {l, sample.Revoke(t, l, "e2e/0"), "[] true"},
		"a node whose address passes on": {l, sample.Apply(t, sample.Revoke(t, l, "worker/1"), sample.Reserve("worker", 1), sample.Admit(heir)), "[10.1.3.0/24] false"},
	} {
		if got := fmt.Sprint(removedSince(c.old, c.now)); got != c.want {
			t.Errorf("%s: got %s", name, got)
		}
	}
}

func TestOpenStreamsInTheAuditLog(t *testing.T) {
	l := sample.Ledger(t)
	l.Access = ledger.Access{LastSerial: 2, Users: []ledger.User{{Name: "stays", Serial: 1}}}
	var log strings.Builder
	note := func(id, stage, user string, minute int, addresses string) {
		fmt.Fprintf(&log, `{"auditID":%q,"stage":%q,"user":{"username":%q},"sourceIPs":[%s],"requestReceivedTimestamp":"2027-01-04T12:%02d:00.000000Z"}`+"\n", id, stage, user, addresses, minute)
	}
	const gone = "coven:user:gone:2"
	note("before the API server started", "ResponseStarted", gone, 1, `"192.0.2.1"`)
	note("another user's", "ResponseStarted", "coven:user:stays:1", 10, `"192.0.2.2"`)
	note("ended", "ResponseStarted", gone, 10, `"192.0.2.3"`)
	note("ended", "ResponseComplete", gone, 10, `"192.0.2.3"`)
	note("forwarded", "ResponseStarted", gone, 10, `"192.0.2.4","2001:db8::5"`)
	note("one ID for two", "ResponseStarted", gone, 10, `"192.0.2.6"`)
	note("one ID for two", "ResponseComplete", gone, 11, `"192.0.2.6"`)
	log.WriteString(`{"user":{"username":"` + gone + `"` + "\n")

	open := openStreams{}
	sample.Check(t, open.read(strings.NewReader(log.String()), access.RemovedIn(l), time.Date(2027, 1, 4, 12, 5, 0, 0, time.UTC)))
	if got := fmt.Sprint(slices.SortedFunc(maps.Values(open), netip.Prefix.Compare)); got != "[192.0.2.6/32 2001:db8::5/128]" {
		t.Errorf("got %s", got)
	}
}
