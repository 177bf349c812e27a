package rotation

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"coven/master-agent/internal/ceph"
	"coven/master-agent/internal/kube"
	"coven/master-agent/internal/secrets"
	"coven/shared/agent/api"
	"coven/shared/catalog"
	"coven/shared/ledger"
	"coven/shared/relation"
	"coven/shared/waiting"
)

// Starter answers an operator's request for a rotation.
type Starter struct {
	Ledger  Ledger
	Secrets *secrets.Holder
	Lost    func() func(ledger.Unit) bool
}

// Rotate is the action. It returns once the rotation is committed.
func (s Starter) Rotate(ctx context.Context, args catalog.Args, _ func(string)) (api.Results, error) {
	keys, err := s.Secrets.Founded()
	if err != nil {
		return nil, err
	}
	// The action's check has parsed both.
	kinds, _ := catalog.ParseKeyKinds(args[catalog.ParamWhat])
	overlap, _ := catalog.ParseOverlap(args[catalog.ParamOverlap])
	v := s.Ledger.View()
	if len(kinds) == 0 {
		return api.Results{api.ResultKeys: describeKeys(v, keys)}, nil
	}
	want, notes, err := Request(v, ledger.Rotation{Kinds: kinds, Force: args.Bool(catalog.ParamForce), Overlap: overlap})
	if err != nil {
		return nil, err
	}
	if v.Keys.Rotation != nil {
		notes = append(notes, "The masters are "+v.Keys.Rotation.String()+", and go on with that.")
	} else {
		notes = append(notes, Plan(v, want, s.Lost(), lastingTokens(ctx, keys.Kube, want))...)
	}
	results := api.Results{api.ResultPlan: strings.Join(notes, "\n")}
	if args.Bool(catalog.ParamDryRun) {
		return results, nil
	}
	// Asking again for what is under way needs no etcd, which a lone master may be restarting.
	if next, _ := ledger.BeginRotation(v.Ledger, want); next.Version == v.Version {
		return results, nil
	}
	return results, s.begin(ctx, want)
}

// commitTimeout outlasts a restart of a lone master's etcd.
const commitTimeout = time.Minute

func (s Starter) begin(ctx context.Context, want ledger.Rotation) error {
	for began := time.Now(); ; {
		var refusal error
		err := s.Ledger.Commit(ctx, func(l ledger.Ledger) (next ledger.Ledger, _ error) {
			next, refusal = ledger.BeginRotation(l, want)
			return next, refusal
		})
		if err == nil || refusal != nil || time.Since(began) > commitTimeout || !waiting.Sleep(ctx, time.Second) {
			return cmp.Or(refusal, err)
		}
	}
}

// Request returns the rotation that an operator's request makes, with notes on what it leaves out.
func Request(v relation.View, want ledger.Rotation) (_ ledger.Rotation, notes []string, _ error) {
	if old := tooOld(v); len(old) > 0 {
		return want, nil, fmt.Errorf("the agent of %s cannot follow a rotation yet; first run: %s", names(old), v.Command("refresh"))
	}
	if needs := ceph.RotationNeeds(v); want.Kinds.Has(catalog.CephKeys) && v.Storage != nil && !v.Storage.Rotating() && needs != "" {
		if !want.Kinds.IsAll() {
			return want, nil, fmt.Errorf("cannot rotate %s: %s", catalog.CephKeys, needs)
		}
		want.Kinds, notes = want.Kinds.Without(catalog.CephKeys), []string{"Ceph's keys stay as they are: " + needs + "."}
	}
	next, err := ledger.BeginRotation(v.Ledger, want)
	if err != nil {
		return want, nil, err
	}
	want.Kinds = next.Keys.Rotation.Kinds
	return want, notes, nil
}

// lastingTokens names the Secrets whose tokens a rotation replaces. A plan is still of use while the API is down.
func lastingTokens(ctx context.Context, client *kube.Client, r ledger.Rotation) (secrets []string) {
	if !r.Kinds.Has(catalog.ServiceAccountKey) {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, kube.Timeout)
	defer cancel()
	err := eachTokenSecret(ctx, client.Typed(), func(s *corev1.Secret) error {
		name := s.Namespace + "/" + s.Name
		if isFrozen(s.Immutable, s.ObjectMeta) {
			name += " (it is immutable, so make it again afterwards)"
		}
		secrets = append(secrets, name)
		return nil
	})
	if err != nil {
		return []string{fmt.Sprintf("(cannot list them: %v)", api.Cause(err))}
	}
	return secrets
}

// describeKeys has a line for each key.
func describeKeys(v relation.View, keys *secrets.Keys) string {
	a := keys.Authority()
	expiry := map[catalog.KeyKind]time.Time{catalog.KubernetesCA: a.Kubernetes.Expires(), catalog.EtcdCA: a.Etcd.Expires(), catalog.FrontProxyCA: a.FrontProxy.Expires()}
	var lines []string
	for _, kind := range catalog.EveryKey() {
		if kind == catalog.CephKeys && v.Storage == nil {
			continue
		}
		line := "never rotated"
		if at, replaced := v.Keys.Replaced[kind]; replaced {
			line = "rotated " + at.Format(time.RFC3339)
		}
		if at, expires := expiry[kind]; expires {
			line += "; expires " + at.UTC().Format(time.RFC3339)
		}
		lines = append(lines, fmt.Sprintf("%-20s %s", kind, line))
	}
	if r := v.Keys.Rotation; r != nil {
		lines = append(lines, strings.TrimSuffix("The masters are "+r.String()+": "+v.Waits().Keys.Cause, ": ")+".")
	}
	return strings.Join(lines, "\n")
}
