package scale

import (
	"slices"
	"testing"

	"coven/cli/model"
	"coven/shared/catalog"
	"coven/shared/ledger"
	"coven/test/models"
)

func TestNumber(t *testing.T) {
	r := ledger.Reservation{ID: "a", App: "worker", Units: 3, Machines: 2}
	l, err := ledger.Apply(models.Deployed(t).View.Ledger, ledger.Proposal{Reserve: &r})
	if err != nil {
		t.Fatal(err)
	}
	want := []model.Arrival{
		{Unit: "worker/2", Role: catalog.Worker, Machine: "4", Fresh: true},
		{Unit: "worker/3", Role: catalog.Worker, Machine: "3"},
		{Unit: "worker/4", Role: catalog.Worker, Machine: "5", Fresh: true},
	}
	taken, _ := l.Reservation(r.ID)
	if got := number(l, r, taken, map[int]string{1: "3"}); !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}
