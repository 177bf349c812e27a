package model

import (
	"maps"
	"slices"
	"strings"
	"testing"

	"coven/shared/catalog"
	"coven/shared/relation"
)

func TestNumber(t *testing.T) {
	r := relation.Reservation{App: "worker", Units: 3, Machines: 2}
	l, err := deployed(t).Apply(relation.Proposal{Reserve: &r})
	if err != nil {
		t.Fatal(err)
	}
	want := []arrival{
		{Unit: "worker/2", Role: catalog.Worker, Machine: "4", Fresh: true},
		{Unit: "worker/3", Role: catalog.Worker, Machine: "3"},
		{Unit: "worker/4", Role: catalog.Worker, Machine: "5", Fresh: true},
	}
	if got := number(l, r, map[int]string{1: "3"}); !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestPlace(t *testing.T) {
	for _, c := range []struct {
		role    catalog.Role
		to      string
		want    map[int]string
		refusal string
	}{
		{role: catalog.Worker, to: "new 3", want: map[int]string{1: "3"}},
		{role: catalog.E2E, to: "worker/1 0", want: map[int]string{0: "2", 1: "0"}},
		{role: catalog.Worker, to: "0", refusal: "machine 0 holds master/0"},
		{role: catalog.E2E, to: "worker/0", refusal: "machine 1 holds e2e/0"},
		{role: catalog.E2E, to: "2 worker/1", refusal: "machine 2 is named twice"},
		{role: catalog.Worker, to: "9", refusal: `has no machine "9"`},
		{role: catalog.Worker, to: "worker/9", refusal: "has no unit worker/9"},
	} {
		got, err := place(deployed(t), c.role, strings.Fields(c.to))
		if !maps.Equal(got, c.want) || says(err, c.refusal) != (c.refusal != "") {
			t.Errorf("%s to %s: got %v, %v", c.role, c.to, got, err)
		}
	}
}
