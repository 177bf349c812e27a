package tester

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	authorizationv1 "k8s.io/api/authorization/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"coven/shared/agent/api"
	"coven/shared/agent/phase"
	"coven/shared/host"
	"coven/shared/waiting"
)

const (
	// rightsTimeout allows for an election, since the leader gives the rights.
	rightsTimeout = time.Minute
	// releaseTimeout bounds the wait for their end. The leader takes them back whether or not anyone waits.
	releaseTimeout = 10 * time.Second
)

// askRights tells the masters whether the unit needs its rights. A run lasts until its leftovers are cleared away.
func (t *tester) askRights(_ context.Context, p *phase.Pass) error {
	p.Record.Idle = t.progress.Load() == nil && !host.Exists(t.scratch())
	return nil
}

// endRun waits until the rights are gone, so that the next run does not start on rights that are about to end.
func (t *tester) endRun() {
	t.progress.Store(nil)
	t.unit.Wake()
	ctx, cancel := context.WithTimeout(t.unit.Jobs.Daemon(), releaseTimeout)
	defer cancel()
	config, err := connect(ctx, t.unit.Replica.View(), t.unit.Credentials.Get(api.Admin))
	if err == nil {
		err = awaitRights(ctx, config, false, releaseTimeout)
	}
	if err != nil {
		t.unit.Log.Info("the run has ended, and the end of its rights was not seen", "error", err)
	}
}

// awaitRights returns once the API server says that the unit is an administrator, or that it is none.
func awaitRights(ctx context.Context, config *rest.Config, want bool, timeout time.Duration) error {
	client, err := kubernetes.NewForConfig(config)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	everything := &authorizationv1.SelfSubjectAccessReview{Spec: authorizationv1.SelfSubjectAccessReviewSpec{
		ResourceAttributes: &authorizationv1.ResourceAttributes{Verb: "*", Group: "*", Resource: "*"},
	}}
	for cause := error(nil); ; {
		review, err := client.AuthorizationV1().SelfSubjectAccessReviews().Create(ctx, everything, metav1.CreateOptions{})
		if err == nil && review.Status.Allowed == want {
			return nil
		}
		if ctx.Err() == nil {
			cause = err
		}
		if !waiting.Sleep(ctx, 200*time.Millisecond) {
			return fmt.Errorf("the unit's rights in the cluster do not follow its run: %w", cmp.Or(cause, errors.New("the masters' leader has not changed them; see the masters' status")))
		}
	}
}
