package main

import (
	"slices"
	"testing"
	"time"
)

func TestPathHasOnlyTheRunsOwnStepsInOrder(t *testing.T) {
	began := time.Now()
	at := func(step string, seconds int) mark {
		return mark{step, began.Add(time.Duration(seconds) * time.Second)}
	}
	got := pathOf(began, 5*time.Second, []mark{at("answer", 5), at("earlier", -1), at("later", 6), at("machines", 2)})
	if want := []span{{"machines", 2 * time.Second, 2 * time.Second}, {"answer", 3 * time.Second, 5 * time.Second}}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestSpreadHasTheMedian(t *testing.T) {
	if got := spread([]time.Duration{9 * time.Second, 2 * time.Second, 3 * time.Second}); got != "3.0 s (2.0 to 9.0)" {
		t.Errorf("got %q", got)
	}
}
