package shutout

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"net"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	authorizationv1 "k8s.io/api/authorization/v1"

	"coven/shared/access"
	"coven/shared/agent"
	"coven/shared/agent/api"
	"coven/shared/agent/phase"
	"coven/shared/catalog"
	"coven/shared/health"
	"coven/shared/host"
	"coven/shared/ledger"
	"coven/shared/relation"
	"coven/shared/waiting"
)

const (
	codeNotRefused health.Code = "removed-not-refused"
	codeNoReason   health.Code = "removed-not-told"

	retryEvery = time.Second
)

// Authorizer keeps the API server's list of authorizers up to date, and answers its calls.
type Authorizer struct {
	Unit *agent.Unit

	// mu is held from reading the ledger until its files are written, so that older ones never replace newer ones.
	mu sync.Mutex
	// listenErr is why the agent cannot answer the API server.
	listenErr atomic.Pointer[error]
}

// write goes by the newest ledger, and not by the setup that a pass follows: a removal waits for no turn.
// It does so even while the API server does not read the files, so that they are there when a rollout starts.
func (a *Authorizer) write(install func(...host.File) error) error {
	a.mu.Lock()
	defer a.mu.Unlock()
	_, trust, err := a.Unit.LoopbackCertificate()
	if err != nil {
		return err
	}
	files, err := render(a.Unit.Replica.Ledger(), trust)
	if err != nil {
		return err
	}
	return install(files...)
}

// Install is the phase that has the files in place before the API server starts, and repairs them.
func (a *Authorizer) Install(_ context.Context, p *phase.Pass) error {
	if gap, found := findGap(p.View.Ledger); found {
		p.Report(gap)
	}
	if err := a.listenErr.Load(); err != nil {
		p.Report(health.Warning(codeNoReason, "removed users are refused, and not told why: %v", *err).WithFix("stop the program that listens on %s", webhookAddress))
	}
	return a.write(p.Write)
}

// findGap warns if the API servers do not refuse removed callers, although the option asks for it or a node was removed.
func findGap(l ledger.Ledger) (health.Condition, bool) {
	switch flag := l.Spec.OwnAuthorization(); {
	case l.Spec.RefusesRemoved():
	case l.Spec.Master().Settings().Access.RefuseRemoved:
		return health.Warning(codeNotRefused, "%s has no effect while %s has %s, so a removed node can still read", catalog.OptRefuseRemoved, catalog.OptAPIArgs, flag).
			WithFix("remove that argument, or set %s=false", catalog.OptRefuseRemoved), true
	case flag == "" && len(access.RemovedNodes(l)) > 0:
		return health.Warning(codeNotRefused, "the certificates of removed nodes can still read what any node may").
			WithFix("run: %s", l.Command("config "+l.Spec.MasterApp()+" "+catalog.OptRefuseRemoved+"=true")), true
	}
	return health.Condition{}, false
}

// Run writes each new ledger's files at once, whatever holds up the passes, and answers the API server until ctx ends.
func (a *Authorizer) Run(ctx context.Context) {
	changed := onNewLedger(a.Unit.Replica)
	var server *agent.Server
	for ctx.Err() == nil {
		if server == nil {
			server = a.serve(ctx)
		}
		// The phase reports a failure.
		err := a.write(func(files ...host.File) error {
			for _, f := range slices.DeleteFunc(files, host.File.Matches) {
				if err := f.Write(); err != nil {
					return err
				}
			}
			return nil
		})
		var retry <-chan time.Time
		if err != nil || server == nil {
			retry = time.After(retryEvery)
		}
		select {
		case <-ctx.Done():
		case <-changed:
		case <-retry:
		}
	}
}

// onNewLedger returns a channel that is signalled when the unit gets a new ledger.
func onNewLedger(r *agent.Replica) <-chan struct{} {
	changed := make(chan struct{}, 1)
	r.Store.Listen(func(u relation.Update) {
		if u.Unit == "" {
			waiting.Nudge(changed)
		}
	})
	return changed
}

// serve returns nil if it cannot listen.
func (a *Authorizer) serve(ctx context.Context) *agent.Server {
	cert, _, err := a.Unit.LoopbackCertificate()
	var l net.Listener
	if err == nil {
		l, err = new(net.ListenConfig).Listen(ctx, "tcp", webhookAddress)
	}
	if err != nil {
		a.listenErr.Store(&err)
		return nil
	}
	a.listenErr.Store(nil)
	l = tls.NewListener(l, &tls.Config{MinVersion: tls.VersionTLS13, Certificates: []tls.Certificate{cert}})
	return a.Unit.Jobs.Serve(a.Unit.Log, l, http.HandlerFunc(a.answer))
}

func (a *Authorizer) answer(w http.ResponseWriter, r *http.Request) {
	var review authorizationv1.SubjectAccessReview
	if err := json.NewDecoder(http.MaxBytesReader(w, r.Body, api.MaxRequestBytes)).Decode(&review); err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	review.Status = judge(a.Unit.Replica.Ledger(), review.Spec)
	w.Header().Set("Content-Type", "application/json")
	// A write fails only if the API server has gone.
	_ = json.NewEncoder(w).Encode(review)
}

// judge denies a removed caller, and leaves any other to the next authorizer. It never allows.
func judge(l ledger.Ledger, caller authorizationv1.SubjectAccessReviewSpec) authorizationv1.SubjectAccessReviewStatus {
	if access.RemovedIn(l).Has(caller.User, caller.Groups) {
		return authorizationv1.SubjectAccessReviewStatus{Denied: true, Reason: access.Reason(caller.User, caller.Groups)}
	}
	for _, node := range caller.Extra[access.NodeNameKey] {
		if slices.Contains(access.RemovedNodes(l), node) {
			return authorizationv1.SubjectAccessReviewStatus{Denied: true, Reason: "this pod's node, " + node + ", was removed from this cluster"}
		}
	}
	return authorizationv1.SubjectAccessReviewStatus{}
}
