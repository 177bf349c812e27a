package addons

import (
	"reflect"
	"slices"

	"coven/master-agent/internal/kube"
	"coven/shared/agent/api"
)

// reconfigured reports whether a Deployment that was there before mounts a ConfigMap that differs.
func reconfigured(before, after []kube.Object, o kube.Object) bool {
	i := indexOf(before, o)
	return i >= 0 && kube.ConfigDigest(before[i], before) != kube.ConfigDigest(o, after)
}

func indexOf(objects []kube.Object, o kube.Object) int {
	return slices.IndexFunc(objects, func(other kube.Object) bool { return kube.Describe(other) == kube.Describe(o) })
}

func without(objects, others []kube.Object) []kube.Object {
	return slices.DeleteFunc(slices.Clone(objects), func(o kube.Object) bool { return indexOf(others, o) >= 0 })
}

// changeOf tells how an object differs from what was there before; nil if it does not.
func changeOf(before []kube.Object, o kube.Object) *api.Addon {
	i := indexOf(before, o)
	switch {
	case i < 0:
		return &api.Addon{Verb: "create", Object: kube.Describe(o)}
	case reflect.DeepEqual(before[i], o):
		return nil
	}
	return &api.Addon{Verb: "apply", Object: kube.Describe(o), Restarts: !reflect.DeepEqual(kube.PodTemplate(before[i]), kube.PodTemplate(o))}
}
