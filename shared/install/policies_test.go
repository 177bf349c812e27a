package install

import (
	"context"
	"errors"
	"io"
	"strings"
	"testing"
	"testing/synctest"

	"coven/shared/catalog"
	"coven/shared/ledger"
	"coven/shared/relation"
	"coven/shared/spec"
)

func TestEnforcementBeginsWithEachOlderNode(t *testing.T) {
	grant := func(role catalog.Role) ledger.Grant {
		return ledger.Grant{Enrolment: ledger.Enrolment{Unit: ledger.Unit(role + "/0")}, Role: role}
	}
	master, worker, tester := grant(catalog.Master), grant(catalog.Worker), grant(catalog.E2E)
	all := []ledger.Grant{master, worker, tester}
	for name, c := range map[string]struct {
		options          spec.Options
		refreshed, units []ledger.Grant
		want             bool
	}{
		"a released cluster":             {nil, nil, all, true},
		"a refresh that is half done":    {spec.Options{catalog.OptNetworkPolicy: "true"}, all[:1], all, true},
		"no new revision since":          {nil, all[:2], all, false},
		"only a unit that is refreshed":  {nil, all[:1], all[:1], false},
		"only a unit that is not a node": {nil, nil, all[2:], false},
		"turned off":                     {spec.Options{catalog.OptNetworkPolicy: "false"}, all[:1], all, false},
		"the operator's own network":     {spec.Options{catalog.OptCNIBackend: string(catalog.NoBackend)}, nil, all, false},
	} {
		v := relation.View{Records: map[ledger.Unit]relation.Record{master.Unit: {}, worker.Unit: {}, tester.Unit: {}}}
		v.Spec.Applications = map[string]spec.Application{"master": {Role: catalog.Master, Options: c.options}}
		for _, g := range c.refreshed {
			v.Records[g.Unit] = relation.Record{Applied: relation.Applied{KnowsPolicies: true}}
		}
		if got := BeginsEnforcement(v, c.units); got != c.want {
			t.Errorf("%s: got %t", name, got)
		}
	}
}

func TestPolicyNotice(t *testing.T) {
	const two = `{"items": [{"metadata": {"namespace": "shop", "name": "db"}}, {"metadata": {"namespace": "web", "name": "all"}}]}`
	answers := func(out string, err error) Machine {
		return Machine{ID: "1", Run: func(context.Context, io.Reader, ...string) ([]byte, error) { return []byte(out), err }}
	}
	hangs := Machine{ID: "0", Run: func(ctx context.Context, _ io.Reader, _ ...string) ([]byte, error) {
		<-ctx.Done()
		return nil, ctx.Err()
	}}
	for name, c := range map[string]struct {
		masters []Machine
		ending  string
	}{
		"the first master hangs": {[]Machine{hangs, answers(two, nil)}, "is refreshed:\n  shop/db\n  web/all\nadvice"},
		"the API is down":        {[]Machine{answers("", errors.New("retrying\nrefused"))}, "cannot be named: on machine 1: refused\nadvice"},
		"a garbled answer":       {[]Machine{answers("", nil)}, "cannot read what kubectl printed: unexpected end of JSON input\nadvice"},
		"no master runs":         {nil, "cannot be named: no master is running\nadvice"},
		"no policy":              {[]Machine{answers(`{"items": []}`, nil)}, ""},
	} {
		synctest.Test(t, func(t *testing.T) {
			got := strings.Join(PolicyNotice(t.Context(), c.masters, "advice"), "\n")
			if !strings.HasSuffix(got, c.ending) || (got == "") != (c.ending == "") {
				t.Errorf("%s: got %q", name, got)
			}
		})
	}
}
