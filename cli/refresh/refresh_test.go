package refresh

import (
	"fmt"
	"testing"

	"coven/shared/ledger"
	"coven/test/models"
)

func TestRefreshTakesMastersFirst(t *testing.T) {
	for want, units := range map[string][]ledger.Unit{
		"[master/0 e2e/0 worker/0 worker/1]": nil,
		"[master/0 worker/1]":                {"worker/1", "master/0", "worker/1"},
	} {
		var got []ledger.Unit
		for _, g := range order(models.Deployed(t).View.Ledger, units) {
			got = append(got, g.Unit)
		}
		if fmt.Sprint(got) != want {
			t.Errorf("got %v, want %s", got, want)
		}
	}
}
