package localvolumes

import (
	"context"
	"fmt"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"

	"coven/master-agent/internal/kube"
	"coven/master-agent/internal/secrets"
	"coven/shared/agent"
	"coven/shared/agent/api"
	"coven/shared/catalog"
	"coven/shared/ledger"
)

// discardAnnotation holds the operator's yes. It is on each volume, so that it does not cover later ones.
const discardAnnotation = "coven/discard"

// maxNamed keeps the fix within the length of a status message.
const maxNamed = 3

// CheckRemoval returns an error that names a node's volumes, until the operator has deleted or discarded each.
func CheckRemoval(ctx context.Context, client kubernetes.Interface, l ledger.Ledger, g ledger.Grant) error {
	volumes, err := kube.VolumesOn(ctx, client, g.Node)
	if err != nil {
		return err
	}
	var claims []string
	for _, v := range claimed(volumes) {
		if !v.discarded {
			claims = append(claims, v.claim)
		}
	}
	if len(claims) == 0 {
		return nil
	}
	if more := len(claims) - maxNamed; more > 0 {
		claims = append(claims[:maxNamed], fmt.Sprintf("%d more", more))
	}
	command := l.Command(fmt.Sprintf("run %s/leader %s %s=%s", l.Spec.MasterApp(), catalog.ActDiscardVolumes, catalog.ParamUnit, g.Unit))
	return fmt.Errorf("%s holds the data of these claims: %s; save what you need, and agree to lose it with: %s", g.Node, strings.Join(claims, ", "), command)
}

// Consent has the action by which an operator agrees to lose a unit's volumes.
type Consent struct {
	Replica *agent.Replica
	Secrets *secrets.Holder
}

// Discard lets the removal of a unit go on. It deletes nothing itself.
func (c Consent) Discard(ctx context.Context, args catalog.Args, _ func(string)) (api.Results, error) {
	unit, err := ledger.ParseUnit(args[catalog.ParamUnit])
	if err != nil {
		return nil, err
	}
	l := c.Replica.Ledger()
	g, granted := l.Grant(unit)
	if !granted {
		return nil, fmt.Errorf("the model has no unit %s; status lists its units", unit)
	} else if g.Alive() {
		return nil, fmt.Errorf("%s is not being removed; first run: %s", unit, l.Command("remove-unit "+string(unit)))
	}
	keys, err := c.Secrets.Founded()
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, 4*kube.Timeout)
	defer cancel()
	names, err := discard(ctx, keys.Kube.Typed(), g.Node)
	return api.Results{"unit": string(unit), "volumes": strings.Join(names, "\n")}, err
}

// discard marks the volumes of a node, and names them.
func discard(ctx context.Context, client kubernetes.Interface, node string) (names []string, err error) {
	volumes, err := kube.VolumesOn(ctx, client, node)
	patch := fmt.Appendf(nil, `{"metadata": {"annotations": {%q: "true"}}}`, discardAnnotation)
	for _, v := range claimed(volumes) {
		if _, err := client.CoreV1().PersistentVolumes().Patch(ctx, v.name, types.MergePatchType, patch, metav1.PatchOptions{}); err != nil && !kube.IsNotFound(err) {
			return names, fmt.Errorf("cannot mark %s: %w", v, err)
		}
		names = append(names, v.String())
	}
	return names, err
}
