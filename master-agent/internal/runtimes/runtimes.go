// Package runtimes offers the pools' extra runtimes to pods: it keeps a RuntimeClass for each, and
// says which Nodes get the label that the class selects.
package runtimes

import (
	"context"
	"fmt"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	nodev1 "k8s.io/client-go/kubernetes/typed/node/v1"

	"coven/master-agent/internal/extras"
	"coven/master-agent/internal/kube"
	"coven/master-agent/internal/secrets"
	"coven/shared/agent"
	"coven/shared/agent/api"
	"coven/shared/agent/phase"
	"coven/shared/catalog"
	"coven/shared/health"
	"coven/shared/ledger"
	"coven/shared/relation"
	"coven/shared/spec"
)

// Phase names the leader's phase.
const Phase = "runtime-classes"

const (
	// nodeLabelPrefix and a runtime's name make the label of the Nodes that have it.
	nodeLabelPrefix = "runtime.coven/"
	// classLabel marks the RuntimeClasses that Coven keeps.
	classLabel = "coven/extra-runtime"
	// recheckInterval is for classes that the operator makes or deletes. A change of an option is followed at once.
	recheckInterval = time.Minute
)

const codeOwnClass health.Code = "own-runtime-class"

var classKind = schema.GroupKind{Group: "node.k8s.io", Kind: "RuntimeClass"}

// Labels returns a Node's labels for the runtimes that its pool has, and that it can run by now.
func Labels(v relation.View, unit ledger.Unit) map[string]string {
	labels := map[string]string{}
	for name := range v.Spec.Runtimes(unit.App()) {
		if slices.Contains(v.Records[unit].Runtimes, name) {
			labels[nodeLabelPrefix+name] = "true"
		}
	}
	return labels
}

func classes(names []string) (objects []kube.Object) {
	for _, name := range names {
		objects = append(objects, &unstructured.Unstructured{Object: map[string]any{
			"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass",
			"metadata":   map[string]any{"name": name, "labels": map[string]any{classLabel: "true"}},
			"handler":    name,
			"scheduling": map[string]any{"nodeSelector": map[string]any{nodeLabelPrefix + name: "true"}},
		}})
	}
	return objects
}

// Plan lists the RuntimeClasses that a change would create or delete.
func Plan(now, next spec.Spec) (changes []api.Addon) {
	add := func(verb string, names, others []string) {
		for _, name := range names {
			if !slices.Contains(others, name) {
				changes = append(changes, api.Addon{Verb: verb, Object: "RuntimeClass " + name})
			}
		}
	}
	add("create", next.RuntimeClasses(), now.RuntimeClasses())
	add("delete", now.RuntimeClasses(), next.RuntimeClasses())
	return changes
}

// Keeper has the leader's phase.
type Keeper struct {
	Unit      *agent.Unit
	Secrets   *secrets.Holder
	Manifests *extras.Library
	// Leads reports whether a pass does the leader's part.
	Leads func(*phase.Pass) bool

	// sorted finds the names of the classes that are Coven's to keep.
	sorted agent.Job[[]string]
}

// Apply is the phase that keeps the RuntimeClasses. It follows the newest spec, since a pod waits for a labelled Node anyway.
func (k *Keeper) Apply(ctx context.Context, p *phase.Pass) error {
	if !k.Leads(p) {
		k.sorted.Reset()
		return nil
	}
	keys, err := k.Secrets.Require()
	if err != nil {
		return err
	}
	change := kube.Logged(k.Unit.Log.With("phase", Phase))
	if p.ByHand {
		change = p.Change
	}
	names, sets := p.View.Spec.RuntimeClasses(), p.View.Spec.Manifests()
	outcome := k.sorted.Poll(ctx, k.Unit.Jobs, p, fmt.Sprint(names, sets), recheckInterval, func(ctx context.Context) ([]string, error) {
		return k.sortOut(ctx, keys.Kube.Typed().NodeV1().RuntimeClasses(), names, sets, change)
	})
	switch {
	case len(names) == 0:
		// An API that does not answer is for the health phase to report.
		return nil
	case !outcome.Known:
		return phase.Busy("looking at the RuntimeClasses")
	case outcome.Err != nil:
		return outcome.Err
	}
	for _, name := range names {
		if !slices.Contains(outcome.Value, name) {
			p.Report(health.Info(codeOwnClass, "RuntimeClass %s is your own, so Coven leaves it alone; have it select the label %s%[1]s", name, nodeLabelPrefix))
		}
	}
	return k.Secrets.Keep(ctx, p, classes(outcome.Value))
}

// sortOut returns those of the names for which the operator has no class of their own, in the cluster or
// in a set of extra manifests. It deletes every other class of Coven's.
func (k *Keeper) sortOut(ctx context.Context, client nodev1.RuntimeClassInterface, names []string, sets spec.Sets, change kube.Changer) (kept []string, err error) {
	live, err := client.List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, fmt.Errorf("cannot list the RuntimeClasses: %w", err)
	}
	isOurs := map[string]bool{}
	for _, class := range live.Items {
		// A copy that someone made of a class has its label too, but not its own name as the handler.
		isOurs[class.Name] = class.Labels[classLabel] != "" && class.Handler == class.Name
	}
	for _, name := range names {
		listed, err := k.Manifests.Lists(sets, catalog.IDOf(classKind, "", name))
		if err != nil {
			return nil, phase.Waiting("%v", err)
		}
		if ours, exists := isOurs[name]; !listed && (ours || !exists) {
			kept = append(kept, name)
		}
	}
	for name, ours := range isOurs {
		if !ours || slices.Contains(kept, name) {
			continue
		}
		err := change("delete RuntimeClass "+name, func() error { return client.Delete(ctx, name, metav1.DeleteOptions{}) })
		if err != nil && !kube.IsNotFound(err) {
			return nil, fmt.Errorf("cannot delete RuntimeClass %s: %w", name, err)
		}
	}
	return kept, nil
}
