package deploy

import (
	"crypto/ed25519"
	"encoding/json"
	"errors"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"os"
	"testing"
	"time"

	"coven/cli/model"
	"coven/shared/agent/api"
	"coven/shared/catalog"
	"coven/shared/host"
	"coven/shared/ledger"
	"coven/shared/pki"
	"coven/shared/relation"
	"coven/test/models"
)

type notes []string

func (*notes) Set(_, _ string)    {}
func (n *notes) Note(text string) { *n = append(*n, text) }
func (*notes) Live() bool         { return false }

func TestRehearseAsksTheMasterAndWritesNothing(t *testing.T) {
	must := func(errs ...error) {
		t.Helper()
		if err := errors.Join(errs...); err != nil {
			t.Fatal(err)
		}
	}
	key := ed25519.NewKeyFromSeed(pki.RandomBytes(ed25519.SeedSize))
	l := models.Deployed(t).View.Ledger
	for i, g := range l.Grants {
		if g.Role == catalog.Master {
			l.Grants[i].Address, l.Grants[i].Key = netip.MustParseAddr("127.0.0.9"), ledger.KeyOf(key)
		}
	}
	stale, err := l.Sign(key)
	must(err)
	// Another operator has removed the relation since.
	l.Version.Revision++
	l.Spec.Relations = nil
	newest, err := l.Sign(key)
	must(err)

	listener, err := net.Listen("tcp", l.Masters()[0].API().String())
	if err != nil {
		t.Fatalf("the master's address is taken: %v", err)
	}
	master := &httptest.Server{Listener: listener, Config: &http.Server{
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.URL.Path == api.PlanPath {
				_ = json.NewEncoder(w).Encode(api.Plan{Revision: 7})
			} else {
				_ = json.NewEncoder(w).Encode(newest)
			}
		}),
	}}
	master.TLS, err = api.ServerTLS(key, func(ledger.Key) error { return nil })
	must(err)
	master.StartTLS()
	defer master.Close()

	h := model.Home{Dir: t.TempDir()}
	m, err := h.At("prod")
	must(err)
	m.State = model.State{ModelKey: ledger.KeyOf(key), OperatorSeed: key.Seed()}
	must(os.MkdirAll(m.Dir, 0o700), m.Save(), host.Save(m.Path(model.ViewFile), relation.Batch{Ledger: stale}))
	paths, past := []string{m.Dir, m.Path(model.StateFile), m.Path(model.ViewFile)}, time.Unix(1e9, 0)
	for _, path := range paths {
		must(os.Chtimes(path, past, past))
	}

	var told notes
	d := Deployment{Model: "prod", Bundle: models.Bundle()}
	if _, changes, err := Rehearse(t.Context(), h, d, &told); err != nil || len(changes.Steps) != len(d.Bundle.Spec.Relations) || len(changes.Steps) == 0 || changes.Plan.Revision != 7 {
		t.Errorf("the old bundle: %v, %v", changes, err)
	}
	d.Bundle.Spec.Relations = nil
	if exists, changes, err := Rehearse(t.Context(), h, d, &told); !exists || len(changes.Steps) > 0 || err != nil || len(told) > 0 {
		t.Errorf("the new bundle: %v, %v, %q", exists, err, told)
	}
	for _, path := range paths {
		if info, err := os.Stat(path); err != nil || !info.ModTime().Equal(past) {
			t.Errorf("%s was written: %v", path, err)
		}
	}
}
