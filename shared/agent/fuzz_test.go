package agent

import (
	"bytes"
	"context"
	"encoding/json"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"reflect"
	"testing"

	"coven/shared/agent/api"
	"coven/shared/catalog"
	"coven/shared/ledger"
	"coven/shared/spec"
	"coven/test/fuzzing"
)

// decodes holds that a body is refused for good before its handler runs, or else
// means what a client would send for it.
func decodes[In any](t *testing.T, body []byte) {
	var calls []In
	handle := JSON(func(_ context.Context, _ Caller, in In) (In, error) {
		calls = append(calls, in)
		return in, nil
	})
	post := func(body []byte) (answer []byte, err error) {
		w := httptest.NewRecorder()
		fuzzing.Bounded(t, len(body), func() { err = handle(w, httptest.NewRequest(http.MethodPost, "/", bytes.NewReader(body)), Caller{}) })
		return w.Body.Bytes(), err
	}
	first, err := post(body)
	if err != nil {
		if !api.IsFinal(err) || len(calls) > 0 {
			t.Errorf("got %#v after %d calls", err, len(calls))
		}
		return
	}
	if second, err := post(first); len(first) <= api.MaxRequestBytes && (err != nil || !bytes.Equal(first, second)) {
		t.Errorf("%s comes back as %s, %v", first, second, err)
	}
}

func FuzzRequest(f *testing.F) {
	key := ledger.KeyOf(keyFor("worker/0"))
	app := spec.Application{Role: catalog.Worker, Options: spec.Options{catalog.OptLabels: "a=b"}}
	kinds := []struct {
		decodes func(*testing.T, []byte)
		seed    []byte
	}{
		{decodes[ledger.Proposal], fuzzing.JSON(f, ledger.Proposal{Configure: &ledger.Configuration{App: "a", Application: app}, Admit: []ledger.Enrolment{{Key: key}}})},
		{decodes[ledger.OperatorChange], fuzzing.JSON(f, ledger.OperatorChange{Add: key})},
		{decodes[api.CertificateRequest], fuzzing.JSON(f, api.CertificateRequest{Purpose: api.Admin, PublicKey: key[:]})},
		{decodes[api.Cordon], fuzzing.JSON(f, api.Cordon{Drain: true, Timeout: 5})},
		{decodes[api.Rehearsal], fuzzing.JSON(f, api.Rehearsal{Spec: spec.Spec{Applications: map[string]spec.Application{"a": app}}, Secrets: spec.Secrets{"a": "b"}})},
	}
	for i, k := range kinds {
		f.Add(uint8(i), k.seed)
	}
	f.Fuzz(func(t *testing.T, kind uint8, body []byte) { kinds[int(kind)%len(kinds)].decodes(t, body) })
}

// FuzzAction runs stand-ins for the catalog's actions, and reads their stream as a client does.
func FuzzAction(f *testing.F) {
	charms := catalog.Charms()
	for i, c := range charms {
		for _, a := range c.Actions {
			args := catalog.Args{}
			for _, p := range a.Params {
				if p.Required || p.HasDefault() {
					args[p.Name] = p.Default
				}
			}
			f.Add(uint8(i), a.Name, fuzzing.JSON(f, args))
		}
		f.Add(uint8(i), catalog.ActTest, []byte(`{"focus":"a|\\[b\\]","parallelism":"4","extra":"--a='b c' \\\"","images":"stand-in"}`))
	}
	f.Fuzz(func(t *testing.T, charm uint8, name string, body []byte) {
		c, runs := charms[int(charm)%len(charms)], 0
		u := NewUnit(c.Role)
		u.Log = slog.New(slog.DiscardHandler)
		a := newActionRunner(u, map[string]Action{})
		for _, declared := range c.Actions {
			a.actions[declared.Name] = func(_ context.Context, args catalog.Args, _ func(string)) (api.Results, error) {
				runs++
				if again, err := declared.Complete(args); err != nil || !reflect.DeepEqual(again, args) {
					t.Errorf("%s runs with %v, which is not complete: %v", name, args, err)
				}
				for _, p := range declared.Params {
					if _, given := args[p.Name]; given && p.Type == catalog.Integer && args.Seconds(p.Name) <= 0 {
						t.Errorf("%s runs with %s=%s", name, p.Name, args[p.Name])
					}
				}
				return api.Results{"action": declared.Name}, nil
			}
		}
		w, r := httptest.NewRecorder(), httptest.NewRequest(http.MethodPost, "/", bytes.NewReader(body))
		r.SetPathValue("name", name)
		if err := a.serve(w, r, Caller{Operator: true}); err != nil {
			if !api.IsFinal(err) || runs > 0 {
				t.Errorf("got %#v after %d runs", err, runs)
			}
			return
		}
		if outcome, err := api.Follow(json.NewDecoder(w.Body), func(api.Event) {}); err != nil || runs != 1 || outcome.Results["action"] != name {
			t.Errorf("got %+v, %v after %d runs", outcome, err, runs)
		}
	})
}
