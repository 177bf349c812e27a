package master

import (
	"context"
	"fmt"
	"strings"
	"time"

	"coven/master-agent/internal/kube"
	"coven/master-agent/internal/secrets"
	"coven/shared/agent"
	"coven/shared/agent/phase"
	"coven/shared/catalog"
	"coven/shared/health"
)

const unservedRecheck = 15 * time.Second

const (
	codeNoStorageClass health.Code = "no-storage-class"
	codeNoLoadBalancer health.Code = "no-load-balancer"
)

// unservedCheck warns of claims and LoadBalancer Services that would stay pending for ever.
type unservedCheck struct {
	unit  *agent.Unit
	leads func(*phase.Pass) bool
	keys  func() (*secrets.Keys, error)

	last agent.Chore[kube.Unserved]
}

func (c *unservedCheck) run(ctx context.Context, p *phase.Pass) error {
	if !c.leads(p) {
		c.last.Forget()
		return nil
	}
	keys, err := c.keys()
	if err != nil {
		return err
	}
	// An API that does not answer is for the health phase to report.
	found := c.last.Look(ctx, c.unit, p, "", unservedRecheck, keys.Kube.Unserved).Value
	for _, warning := range unservedWarnings(found, p.View.Spec.ExternalCloud()) {
		p.Report(warning)
	}
	return nil
}

// unservedWarnings says nothing of Services where a cloud controller runs, which may take minutes over one.
func unservedWarnings(u kube.Unserved, hasCloud bool) (warnings health.List) {
	if len(u.Claims) > 0 {
		claim := u.Claims[0]
		cause := "it has no StorageClass"
		if claim.Class != "" {
			cause = fmt.Sprintf("there is no StorageClass %q", claim.Class)
		}
		fix := fmt.Sprintf("add Ceph with the ceph overlay or the masters' option %s, or give a provisioner in %s", catalog.OptCephMonitors, catalog.OptExtraManifests)
		if len(u.Classes) > 0 {
			fix = "make it again with storageClassName set to one of " + strings.Join(u.Classes, ", ") + ", or make a PersistentVolume for it"
		}
		warnings = append(warnings, health.Warning(codeNoStorageClass, "claim %s gets no volume: %s%s", claim.Name, cause, alsoPending(len(u.Claims)-1)).WithFix("%s", fix))
	}
	if len(u.Balancers) > 0 && !hasCloud {
		warnings = append(warnings, health.Warning(codeNoLoadBalancer, "nothing gives LoadBalancer Service %s an address%s", u.Balancers[0], alsoPending(len(u.Balancers)-1)).
			WithFix("set its type to NodePort, or give a provider such as MetalLB in the masters' option %s", catalog.OptExtraManifests))
	}
	return warnings
}

func alsoPending(others int) string {
	if others == 0 {
		return ""
	}
	return fmt.Sprintf(" (%d more like it)", others)
}
