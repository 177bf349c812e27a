package extras

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"coven/master-agent/internal/kube"
	"coven/shared/catalog"
	"coven/shared/health"
)

var unanswered = apierrors.NewInternalError(errors.New(`failed calling webhook "a.example.com": connection refused`))

func (c *fakeCluster) expect(t *testing.T, set, calls, failure string) {
	t.Helper()
	got, err := c.keep(t.Context(), set)
	if got != calls || (err == nil) != (failure == "") || !strings.Contains(fmt.Sprint(err), failure) {
		t.Fatalf("set %s made the calls %q and gave %v; want %q and %q", set, got, err, calls, failure)
	}
}

func TestOnlyWhatHasChangedIsAppliedAgain(t *testing.T) {
	c := newFakeCluster()
	c.configure(texts{"a": configMaps("x", "w") + "--- {apiVersion: v1, kind: Namespace, metadata: {name: ns}}"})
	c.expect(t, "a", "apply ns, apply x, apply w", "")
	c.expect(t, "a", "", "")
	c.versions["x"]++
	delete(c.versions, "ns")
	c.expect(t, "a", "apply ns, apply x", "")
	c.configure(texts{"a": configMaps("x", "w, labels: {a: b}", "z")})
	c.expect(t, "a", "apply w, apply z, delete ns", "")
}

func TestABrokenSetHoldsUpOnlyItsOwnPruning(t *testing.T) {
	c := newFakeCluster()
	const quota = "--- {apiVersion: v1, kind: ResourceQuota, metadata: {name: quota}}\n"
	c.configure(texts{"a": configMaps("x") + quota, "b": configMaps("w")})
	c.expect(t, "a", "apply x, apply quota", "")
	c.expect(t, "b", "apply w", "")
	c.refusals["bad"] = errors.New("no")
	c.configure(texts{"a": configMaps("bad", "good"), "b": configMaps("z")})
	c.expect(t, "a", "apply bad, apply good, delete quota", "cannot apply ConfigMap bad")
	c.expect(t, "b", "apply z, delete w", "")
	if got := c.objects(); got != "good x z" {
		t.Errorf("the cluster has %s", got)
	}
}

func TestAnObjectThatMovesIsAlwaysInAnInventory(t *testing.T) {
	c := newFakeCluster()
	listed := func(set string) int { return len(c.inventories[catalog.SetPrefix+set].Entries) }
	c.configure(texts{"a": configMaps("x", "w")})
	c.expect(t, "a", "apply x, apply w", "")
	c.configure(texts{"b": configMaps("x")})
	if c.expect(t, "a", "delete w", ""); listed("a") != 1 {
		t.Fatalf("the old set lists %d objects before the new one has run", listed("a"))
	}
	c.expect(t, "b", "apply x", "")
	if c.expect(t, "a", "", ""); listed("a") != 0 || listed("b") != 1 {
		t.Fatalf("the sets list %d and %d objects", listed("a"), listed("b"))
	}
	c.configure(texts{})
	c.expect(t, "b", "delete x", "")
}

func TestNothingIsDeletedWhileAnotherSetCannotBeRead(t *testing.T) {
	c := newFakeCluster()
	c.configure(texts{"a": configMaps("x")})
	c.expect(t, "a", "apply x", "")
	c.configure(texts{"b": configMaps("x", "w")})
	clear(c.vault)
	c.expect(t, "a", "", "cannot tell whether")
}

func TestAnOperatorOutlastsTheObjectsThatItFinalizes(t *testing.T) {
	c := newFakeCluster()
	c.configure(texts{"a": configMaps("operator", "database")})
	c.expect(t, "a", "apply operator, apply database", "")
	c.configure(texts{})
	c.finalizing["database"] = time.Now()
	c.expect(t, "a", "delete database", "waiting for the finalizers")
	c.finalizing["database"] = time.Now().Add(-finalizerTimeout)
	c.expect(t, "a", "delete database, delete operator", "")
	if len(c.last.stuck) != 1 || !c.last.listed {
		t.Errorf("the object that stays is forgotten: %+v", c.last)
	}
}

func TestAnOperatorOutlastsItsObjectsInAnotherSet(t *testing.T) {
	const operator = `
--- {apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: cats.example.com}}
--- {apiVersion: apps/v1, kind: Deployment, metadata: {name: operator}}`
	c := newFakeCluster()
	c.configure(texts{"a": operator, "b": "{apiVersion: example.com/v1, kind: Cat, metadata: {name: tom}}"})
	c.expect(t, "a", "apply cats.example.com, apply operator", "")
	c.expect(t, "b", "apply tom", "")
	c.configure(texts{})
	c.expect(t, "a", "", "waiting for the finalizers of Cat tom")
	c.expect(t, "b", "delete tom", "")
	c.expect(t, "a", "delete operator, delete cats.example.com", "")
}

func TestTheEmptyInventoryOfAnEarlierCovenIsDeleted(t *testing.T) {
	for _, entries := range [][]kube.Entry{nil, {}} {
		c := newFakeCluster()
		c.inventories[catalog.SetPrefix+"a"] = kube.Inventory{Version: "1", Entries: entries}
		if c.expect(t, "a", "", ""); len(c.inventories) > 0 || c.last.listed {
			t.Errorf("it stays: %v", c.inventories)
		}
	}
}

func TestAKindThatWaitsIsTriedOnceAndHidesNoFault(t *testing.T) {
	c := newFakeCluster()
	c.configure(texts{"a": configMaps("x", "w") + "--- {apiVersion: v1, kind: Service, metadata: {name: hook}}"})
	c.refusals["x"] = unanswered
	c.expect(t, "a", "apply x, apply hook", "a.example.com")
	c.versions["hook"]++
	c.refusals["hook"] = errors.New("no")
	c.expect(t, "a", "apply x, apply hook", "cannot apply Service hook")
}

func TestConditions(t *testing.T) {
	s, err := parse("{apiVersion: v1, kind: Secret, metadata: {name: s}, stringData: {pin: '4711'}}")
	if err != nil {
		t.Fatal(err)
	}
	denial := apierrors.NewBadRequest(`admission webhook "a.example.com" denied the request: 4711 is too short`)
	for _, c := range []struct {
		err      error
		failing  time.Duration
		severity health.Severity
		says     string
	}{
		{unanswered, startTimeout - time.Second, health.SeverityWaiting, `waiting for webhook "a.example.com" to start`},
		{unanswered, startTimeout, health.SeverityBlocked, `webhook "a.example.com" has not started in 5m0s`},
		{denial, 0, health.SeverityBlocked, `webhook "a.example.com" refuses it: [redacted] is too short`},
		{apierrors.NewBadRequest("4711 is bad"), 0, health.SeverityWaiting, "the API refuses it"},
		{apierrors.NewBadRequest("4711 is bad"), failureGrace, health.SeverityBlocked, "the API refuses it"},
		{finalizingError{}, time.Hour, health.SeverityWaiting, "finalizers"},
	} {
		got := conditionOf("extra-manifests.a", explain(c.err, s.others[0]), c.failing)
		if text := got.Error(); got.Severity != c.severity || !strings.Contains(text, c.says) || !strings.Contains(text, "extra-manifests.a") || strings.Contains(text, "4711") {
			t.Errorf("%v after %s gives %s: %s", c.err, c.failing, got.Severity, text)
		}
	}
}
