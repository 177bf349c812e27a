// Package users adds and removes the users and the operators, and writes their kubeconfigs for a front end that has only actions.
package users

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"coven/master-agent/internal/kube"
	"coven/master-agent/internal/secrets"
	"coven/shared/agent"
	"coven/shared/agent/api"
	"coven/shared/ledger"
	"coven/shared/waiting"
)

// Ledger changes the ledger.
type Ledger interface {
	Commit(context.Context, ledger.Change) error
}

// Service carries out changes to who has access.
type Service struct {
	Unit    *agent.Unit
	Secrets *secrets.Holder
	Ledger  Ledger
}

// commit makes a change, and returns the ledger that it was made from.
func (s *Service) commit(ctx context.Context, change ledger.Change) (old ledger.Ledger, err error) {
	err = s.Ledger.Commit(ctx, func(l ledger.Ledger) (ledger.Ledger, error) {
		old = l
		next, err := change(l)
		if err != nil {
			return l, api.Refuse(err)
		}
		return next, nil
	})
	if refusal, ok := errors.AsType[*api.Error](err); ok {
		return old, refusal
	}
	return old, err
}

// Change adds or removes a user, and returns the ledger once the API server follows it.
func (s *Service) Change(ctx context.Context, _ agent.Caller, c api.UserChange) (_ ledger.Signed, err error) {
	if c.Rights != nil {
		_, err = s.add(ctx, c.Name, *c.Rights)
	} else {
		err = s.remove(ctx, c.Name)
	}
	return s.Unit.Replica.Store.SignedLedger(), err
}

func (s *Service) add(ctx context.Context, name string, r ledger.Rights) (u ledger.User, err error) {
	if err := r.Check(); err != nil {
		return u, api.Refuse(err)
	}
	if err := s.checkNamespaces(ctx, r.Namespaces); err != nil {
		return u, err
	}
	if _, err := s.commit(ctx, func(l ledger.Ledger) (ledger.Ledger, error) { return ledger.AddUser(l, name, r, agent.StampOf(ctx)) }); err != nil {
		return u, err
	}
	if u, err = s.Unit.Replica.Ledger().Access.User(name); err != nil {
		return u, err
	}
	return u, s.await(ctx, probe{user: u.Identity(), namespace: lastOf(u.Namespaces), allowed: true})
}

// lastOf picks the namespace whose binding is applied last, or all namespaces.
func lastOf(namespaces []string) string {
	if len(namespaces) == 0 {
		return metav1.NamespaceAll
	}
	return namespaces[len(namespaces)-1]
}

func (s *Service) checkNamespaces(ctx context.Context, namespaces []string) error {
	keys, err := s.Secrets.Founded()
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, kube.Timeout)
	defer cancel()
	for _, name := range namespaces {
		found, err := keys.Kube.Typed().CoreV1().Namespaces().Get(ctx, name, metav1.GetOptions{})
		if apierrors.IsNotFound(err) || err == nil && found.DeletionTimestamp != nil {
			return api.Refuse(fmt.Errorf("there is no namespace %s; first run: kubectl create namespace %[1]s", name))
		} else if err != nil {
			return fmt.Errorf("cannot look for namespace %s: %w", name, err)
		}
	}
	return nil
}

func (s *Service) remove(ctx context.Context, name string) error {
	old, err := s.commit(ctx, func(l ledger.Ledger) (ledger.Ledger, error) { return ledger.RemoveUser(l, name, agent.StampOf(ctx)) })
	if err != nil {
		return err
	}
	if name == ledger.SharedIdentity {
		return s.await(ctx, sharedIsOut)
	}
	// A user who was removed before has left only a name.
	u, missing := old.Access.User(name)
	gone := probe{user: u.Identity(), groups: u.Groups, namespace: lastOf(u.Namespaces)}
	for _, r := range old.Access.Removed {
		if missing != nil && r.Name == name && r.Key == (ledger.Key{}) {
			gone.user = r.Identity
		}
	}
	return s.await(ctx, gone)
}

// ChangeOperators admits, renames or removes an operator, and returns what a new one needs.
func (s *Service) ChangeOperators(ctx context.Context, _ agent.Caller, c ledger.OperatorChange) (api.Handover, error) {
	old, err := s.commit(ctx, func(l ledger.Ledger) (ledger.Ledger, error) { return ledger.ChangeOperators(l, c, agent.StampOf(ctx)) })
	if err != nil {
		return api.Handover{}, err
	}
	s.Unit.Log.Info("change the model's operators", "by", agent.StampOf(ctx).By, "now", s.Unit.Replica.Ledger().Operators)
	if o, removed := ledger.OperatorWith(old, c.Remove); removed {
		err = s.await(ctx, probe{user: o.Identity()}, sharedIsOut)
	}
	if o, renamed := ledger.OperatorWith(s.Unit.Replica.Ledger(), c.Rename); renamed {
		// An operator may have come to mend the API, so this waits for it only briefly, and does not fail.
		brief, cancel := context.WithTimeout(ctx, 3*time.Second)
		defer cancel()
		_ = s.await(brief, probe{user: o.Identity(), allowed: true})
	}
	return api.Handover{ModelKey: s.Unit.Replica.Store.Model(), GossipKey: s.Unit.GossipKey(), Ledger: s.Unit.Replica.Store.SignedLedger()}, err
}

// probe is an answer that the API server gives once it follows a change.
type probe struct {
	user, namespace string
	groups          []string
	allowed         bool
}

var sharedIsOut = probe{user: ledger.SharedIdentity, groups: []string{kube.SharedGroup}}

// await returns once this master's API server gives the answers. Its error is final, since the change is committed.
func (s *Service) await(ctx context.Context, probes ...probe) error {
	keys, err := s.Secrets.Founded()
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, api.EffectTimeout)
	defer cancel()
	cause := errors.New("it does not answer")
	for _, p := range probes {
		for {
			allowed, err := kube.MayRead(ctx, keys.Kube, p.user, p.namespace, p.groups...)
			if err == nil && allowed == p.allowed {
				break
			} else if err == nil {
				cause = fmt.Errorf("it still answers %t to whether %s may list pods", allowed, p.user)
			} else if ctx.Err() == nil {
				cause = api.Cause(err)
			}
			if !waiting.Sleep(ctx, 100*time.Millisecond) {
				return api.Errorf(http.StatusConflict, "the change is stored, but the API server of %s does not follow it yet: %v; see: %s",
					s.Unit.Name, cause, s.Unit.Replica.Ledger().Command("status"))
			}
		}
	}
	return nil
}
