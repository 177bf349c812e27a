package rotation

import (
	"fmt"
	"strings"

	"coven/shared/catalog"
	"coven/shared/ledger"
	"coven/shared/relation"
)

// maxTokensNamed keeps a plan readable.
const maxTokensNamed = 20

// Plan tells an operator what a rotation will do. tokens names the Secrets that hold a service account's token.
func Plan(v relation.View, r ledger.Rotation, lost func(ledger.Unit) bool, tokens []string) []string {
	lines := []string{"Replace " + strings.Join(r.Kinds.Names(), ", ") + "."}
	add := func(when bool, format string, args ...any) {
		if when {
			lines = append(lines, fmt.Sprintf(format, args...))
		}
	}
	restarts := r.ReachesControlPlane()
	kubelets := 0
	for _, stage := range ledger.Stages() {
		if r.Reissues(stage) {
			kubelets++
		}
	}
	add(!restarts, "Nothing restarts.")
	add(restarts, "The control plane restarts three times, one master at a time. No pod of yours restarts.")
	add(restarts && len(v.Masters()) < 3, "With fewer than three masters, the API is down during those restarts.")
	add(kubelets > 0, "Each kubelet restarts %s.", map[bool]string{true: "once", false: "three times"}[kubelets == 1])
	add(r.Kinds.Has(catalog.SecretsKey), "Every Secret is written again, with the same content.")
	add(r.Kinds.Has(catalog.KubernetesCA), "Every kubeconfig and metrics reader's certificate that exists now will be refused. New ones work from stage 3 on.")
	add(r.Kinds.Has(catalog.ServiceAccountKey), "Every service account's token that is held outside a pod will be refused.")
	if more := len(tokens) - maxTokensNamed; more > 0 {
		tokens = append(tokens[:maxTokensNamed:maxTokensNamed], fmt.Sprintf("and %d more", more))
	}
	add(len(tokens) > 0, "These Secrets get new tokens: %s.", strings.Join(tokens, ", "))
	add(r.Kinds.Has(catalog.CephKeys) && v.Storage.Provider == "", "The key in %s is yours to replace. It can read the new keys to Ceph.", catalog.OptCephKey)
	add(r.Overlap > 0, "The old keys stay trusted for at least %s once the new ones are in use.", r.Overlap)

	r.Stage = ledger.Trusting
	v.Keys.Rotation = &r
	off := func(skips bool) []ledger.Grant {
		return v.Select(func(g ledger.Grant) bool { return lost(g.Unit) && skipped(v, g, lost) == skips })
	}
	add(len(off(false)) > 0, "The rotation will wait for %s, which is off or out of reach.", names(off(false)))
	add(len(off(true)) > 0, "The rotation will go on without %s, which catches up when it is back.", names(off(true)))
	return lines
}
