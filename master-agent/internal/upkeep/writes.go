package upkeep

import (
	"context"
	"errors"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"coven/master-agent/internal/etcd"
	"coven/master-agent/internal/secrets"
	"coven/shared/agent/phase"
	"coven/shared/health"
)

const (
	apiWriteEvery   = 3 * time.Second
	apiWriteTimeout = 5 * time.Second
)

// failTrial stops a pass that tries a change, so that the change goes back. Any
// other pass goes on, since a later phase may remove the cause.
func failTrial(p *phase.Pass, c health.Condition) error {
	if p.Trial {
		return c
	}
	p.Report(c)
	return nil
}

func notWritable(err error) health.Condition {
	refusal, answered := errors.AsType[rpctypes.EtcdError](err)
	// A member that stops during a call only closes the connection, which gRPC reports.
	if errors.Is(err, etcd.ErrNoAnswer) || answered && refusal.Code() == codes.Unavailable || status.Code(err) == codes.Unavailable {
		return health.Waiting(codeEtcdReadOnly, "waiting for etcd to take a write: %v", err)
	}
	return health.Failed(codeEtcdReadOnly, "etcd refuses writes: %v", err)
}

// APIWritePhase is the phase that checks a write through this master's API server.
func APIWritePhase(holder *secrets.Holder) phase.Phase {
	var written time.Time
	return phase.Phase{Name: "api-write", Summary: "Check that the API server takes a write", Run: func(ctx context.Context, p *phase.Pass) error {
		known := p.Record.Conditions.Has(codeFull) || p.Record.Conditions.Has(codeEtcdReadOnly)
		if p.DryRun || known || !p.Trial && time.Since(written) < apiWriteEvery {
			return nil
		}
		ctx, cancel := context.WithTimeout(ctx, apiWriteTimeout)
		defer cancel()
		keys, err := holder.Require()
		if err == nil {
			err = keys.Kube.CheckWrite(ctx)
		}
		if err == nil {
			written = time.Now()
			return nil
		}
		_, answered := errors.AsType[*apierrors.StatusError](err)
		if !answered || apierrors.IsTooManyRequests(err) || apierrors.IsServiceUnavailable(err) || apierrors.IsTimeout(err) {
			return failTrial(p, health.Waiting(codeAPIReadOnly, "waiting for the API server to take a write: %v", err))
		}
		return failTrial(p, health.Failed(codeAPIReadOnly, "the API server refuses writes: %v", err))
	}}
}

// NeedsWrites wraps a phase that cannot pass while etcd is full. It then stops no
// pass, since the trial of a larger quota must end before there are writes again.
func NeedsWrites(step phase.Phase) phase.Phase {
	run := step.Run
	step.Run = func(ctx context.Context, p *phase.Pass) error {
		err := run(ctx, p)
		if err == nil || !p.Record.Conditions.Has(codeFull) {
			return err
		}
		p.Report(health.Of(err).Because(codeFull))
		return nil
	}
	return step
}
