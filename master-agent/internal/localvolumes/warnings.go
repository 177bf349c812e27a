package localvolumes

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"coven/master-agent/internal/secrets"
	"coven/shared/agent"
	"coven/shared/agent/phase"
	"coven/shared/health"
	"coven/shared/storage"
	"coven/templates/localpath"
)

// recheckEvery is how often the API is asked.
const recheckEvery = 15 * time.Second

const (
	codeStranded    health.Code = "local-volume-stranded"
	codeUnsupported health.Code = "local-volume-unsupported"
)

// Adviser has the leader's phase that warns of claims which local volumes cannot serve.
type Adviser struct {
	Jobs    *agent.Jobs
	Secrets *secrets.Holder
	// Leads reports whether a pass does the leader's part.
	Leads func(*phase.Pass) bool

	looking agent.Job[observed]
}

type observed struct {
	volumes []volume
	claims  []corev1.PersistentVolumeClaim
	classes []storagev1.StorageClass
}

// Warn is the phase. It runs with the add-on off too, since the volumes outlast it.
func (a *Adviser) Warn(ctx context.Context, p *phase.Pass) error {
	if !a.Leads(p) {
		a.looking.Reset()
		return nil
	}
	keys, err := a.Secrets.Require()
	if err != nil {
		return err
	}
	// An API that does not answer is for the health phase to report.
	found := a.looking.Poll(ctx, a.Jobs, p, "", recheckEvery, func(ctx context.Context) (observed, error) { return observe(ctx, keys.Kube.Typed()) }).Value
	hasNode := func(name string) bool { _, granted := p.View.NodeNamed(name); return granted }
	for _, warning := range slices.Concat(found.stranded(hasNode), found.unsupported()) {
		p.Report(warning)
	}
	return nil
}

func observe(ctx context.Context, client kubernetes.Interface) (observed, error) {
	// Version 0 is served from the API server's cache, and costs etcd nothing.
	claims, err := client.CoreV1().PersistentVolumeClaims("").List(ctx, metav1.ListOptions{ResourceVersion: "0"})
	if err != nil || len(claims.Items) == 0 {
		return observed{}, err
	}
	classes, err := client.StorageV1().StorageClasses().List(ctx, metav1.ListOptions{ResourceVersion: "0"})
	if err != nil {
		return observed{}, err
	}
	volumes, err := provisioned(ctx, client)
	pending := slices.DeleteFunc(claims.Items, func(c corev1.PersistentVolumeClaim) bool { return c.Spec.VolumeName != "" })
	return observed{volumes, pending, classes.Items}, err
}

// stranded warns of claims whose volumes left the cluster with their node. Coven deletes
// neither: a new, empty volume would hide the loss, and the node may come back.
func (o observed) stranded(hasNode func(string) bool) health.List {
	lost := slices.DeleteFunc(slices.Clone(o.volumes), func(v volume) bool { return !v.bound || hasNode(v.node) })
	if len(lost) == 0 {
		return nil
	}
	return health.List{health.Warning(codeStranded, "no pod can use claim %s: its data is on %s, which has left the cluster%s", lost[0].claim, lost[0].node, health.AndOthers(len(lost)-1)).
		WithFix("delete the claim and its pod to start again with an empty volume")}
}

// unsupported warns of claims that the provisioner refuses, which would stay pending for ever.
func (o observed) unsupported() health.List {
	var causes []string
	for _, claim := range o.claims {
		isLocal := func(c storagev1.StorageClass) bool {
			return c.Provisioner == localpath.Provisioner && claim.Spec.StorageClassName != nil && c.Name == *claim.Spec.StorageClassName
		}
		if need := unmetNeed(claim.Spec); need != "" && slices.ContainsFunc(o.classes, isLocal) {
			causes = append(causes, fmt.Sprintf("claim %s/%s gets no volume: it asks for %s, which class %s lacks", claim.Namespace, claim.Name, need, *claim.Spec.StorageClassName))
		}
	}
	if len(causes) == 0 {
		return nil
	}
	return health.List{health.Warning(codeUnsupported, "%s%s", slices.MinFunc(causes, strings.Compare), health.AndOthers(len(causes)-1)).
		WithFix("make it again without that, or with another class, such as Ceph's %s or %s", storage.ClassXFS, storage.ClassCephFS)}
}

// unmetNeed names what a claim asks for and a folder on one node cannot give; "" if there is nothing.
func unmetNeed(claim corev1.PersistentVolumeClaimSpec) string {
	for _, mode := range claim.AccessModes {
		if mode != corev1.ReadWriteOnce && mode != corev1.ReadWriteOncePod {
			return string(mode)
		}
	}
	if claim.VolumeMode != nil && *claim.VolumeMode == corev1.PersistentVolumeBlock {
		return "a block device"
	}
	return ""
}
