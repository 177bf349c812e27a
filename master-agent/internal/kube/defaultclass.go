package kube

import (
	"context"
	"fmt"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"

	"coven/shared/storage"
)

// defaultMarks has the annotation that makes a class the cluster's default, for each kind that has one.
var defaultMarks = map[schema.GroupKind]string{
	{Group: "storage.k8s.io", Kind: "StorageClass"}:    "storageclass.kubernetes.io/is-default-class",
	{Group: "networking.k8s.io", Kind: "IngressClass"}: "ingressclass.kubernetes.io/is-default-class",
}

// betaDefaultMark is an older annotation of StorageClasses, which Kubernetes still obeys.
const betaDefaultMark = "storageclass.beta.kubernetes.io/is-default-class"

// defaultMark is "" for a kind that has no default.
func defaultMark(o Object) string { return defaultMarks[o.GroupVersionKind().GroupKind()] }

func isDefault(class Object) bool {
	mark, annotations := defaultMark(class), class.GetAnnotations()
	return mark != "" && (annotations[mark] == "true" || annotations[betaDefaultMark] == "true")
}

// yieldDefault returns want without its mark as the default class, if another class is the default.
// Of several defaults Kubernetes takes the newest, so Coven's would override a user's older one.
func yieldDefault(ctx context.Context, r dynamic.ResourceInterface, want Object) (Object, error) {
	if !isDefault(want) {
		return want, nil
	}
	classes, err := r.List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, fmt.Errorf("cannot look for another default class: %w", err)
	}
	if mayBeDefault(want.GetName(), classes.Items) {
		return want, nil
	}
	want = want.DeepCopy()
	unstructured.RemoveNestedField(want.Object, "metadata", "annotations", defaultMark(want))
	return want, nil
}

// mayBeDefault reports whether Coven's class of that name gets the mark.
func mayBeDefault(name string, classes []unstructured.Unstructured) bool {
	// Ceph's class keeps the mark while it is the newest default, so that a refresh sends no claims elsewhere.
	// Creation times are whole seconds, so a class of the same second may be newer, and wins.
	var keptSince time.Time
	for _, c := range classes {
		if c.GetName() == name && name == storage.ClassXFS && isDefault(&c) {
			keptSince = c.GetCreationTimestamp().Time
		}
	}
	return !slices.ContainsFunc(classes, func(c unstructured.Unstructured) bool {
		return c.GetName() != name && isDefault(&c) && !c.GetCreationTimestamp().Time.Before(keptSince)
	})
}
