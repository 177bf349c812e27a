// Package runtimes offers the pools' extra runtimes to pods: it keeps a RuntimeClass for each, and
// says which Nodes get the label that the class selects.
package runtimes

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"coven/master-agent/internal/kube"
	"coven/master-agent/internal/secrets"
	"coven/shared/agent"
	"coven/shared/agent/api"
	"coven/shared/agent/phase"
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
	// sweepInterval is for what a restore brings back. A change of the option is followed at once.
	sweepInterval = 10 * time.Minute
)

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

// Classes returns a RuntimeClass for each runtime of any pool.
func Classes(s spec.Spec) (objects []kube.Object) {
	for _, name := range s.RuntimeClasses() {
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
	Unit    *agent.Unit
	Secrets *secrets.Holder
	// Leads reports whether a pass does the leader's part.
	Leads func(*phase.Pass) bool

	swept agent.Job[struct{}]
}

// Apply is the phase that keeps the RuntimeClasses. It follows the newest spec, since a pod waits for a labelled Node anyway.
func (k *Keeper) Apply(ctx context.Context, p *phase.Pass) error {
	if !k.Leads(p) {
		k.swept.Reset()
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
	outcome := k.swept.Poll(ctx, k.Unit.Jobs, p, strings.Join(p.View.Spec.RuntimeClasses(), " "), sweepInterval, func(ctx context.Context) (struct{}, error) {
		return struct{}{}, k.sweep(ctx, keys.Kube, change)
	})
	// An API that does not answer for a moment is for the health phase to report.
	if outcome.Err != nil && time.Since(outcome.FailingSince) > time.Minute {
		p.Warn("%v", outcome.Err)
	}
	return k.Secrets.Keep(ctx, p, Classes(p.View.Spec))
}

// sweep deletes the classes of the runtimes that no pool has.
func (k *Keeper) sweep(ctx context.Context, client *kube.Client, change kube.Changer) error {
	classes := client.Typed().NodeV1().RuntimeClasses()
	live, err := classes.List(ctx, metav1.ListOptions{LabelSelector: classLabel})
	if err != nil {
		return fmt.Errorf("cannot list the RuntimeClasses: %w", err)
	}
	for _, class := range live.Items {
		// A copy that someone made of a class has its label too, but not its own name as the handler.
		if class.Handler != class.Name || slices.Contains(k.Unit.Replica.Ledger().Spec.RuntimeClasses(), class.Name) {
			continue
		}
		err := change("delete RuntimeClass "+class.Name, func() error { return classes.Delete(ctx, class.Name, metav1.DeleteOptions{}) })
		if err != nil && !kube.IsNotFound(err) {
			return fmt.Errorf("cannot delete RuntimeClass %s: %w", class.Name, err)
		}
	}
	return nil
}
