package main

import (
	"context"
	"fmt"
	"slices"
	"time"

	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const (
	probeEvery = 10 * time.Millisecond
	// denialLength is how long connections must go unanswered for a route to count as denied.
	denialLength = 200 * time.Millisecond

	reactions      = 5
	reactionTarget = time.Second
)

// await tries new connections until the route is allowed or denied, and returns when that began.
func (r route) await(ctx context.Context, allowed bool) (time.Time, error) {
	ctx, cancel := context.WithTimeout(ctx, stepPatience)
	defer cancel()
	var unansweredSince time.Time
	for ctx.Err() == nil {
		began := time.Now()
		answered, err := r.connects(probeEvery)
		switch {
		case err != nil:
			return time.Time{}, err
		case answered && allowed:
			return time.Now(), nil
		case answered:
			unansweredSince = time.Time{}
			time.Sleep(probeEvery)
		case unansweredSince.IsZero():
			unansweredSince = began
		case !allowed && time.Since(unansweredSince) >= denialLength:
			return unansweredSince, nil
		}
	}
	state := "allowed"
	if allowed {
		state = "denied"
	}
	return time.Time{}, fmt.Errorf("%s is still %s: %w", r, state, context.Cause(ctx))
}

// opening is one more policy, and a route that only this policy allows.
type opening struct {
	title string
	spec  networkingv1.NetworkPolicySpec
	route route
}

func openings(p realPods) []opening {
	strangers := peer{PodSelector: withRole(otherRole)}
	return []opening{
		{"ingress from two pods", networkingv1.NetworkPolicySpec{PodSelector: *withRole(serverRole), Ingress: ingress(strangers, loadPort)}, route{p.farStranger, p.server}},
		{"ingress from all pods", networkingv1.NetworkPolicySpec{PodSelector: *withRole(serverRole), Ingress: ingress(everyPod, loadPort)}, route{p.farStranger, p.server}},
		{"egress to two pods", networkingv1.NetworkPolicySpec{PodSelector: *withRole(clientRole), Egress: egress(strangers, loadPort)}, route{p.nearClient, p.farStranger}},
	}
}

// toggle creates the policy and deletes it. It returns how long traffic took to follow each, from the API's answer.
func (o opening) toggle(ctx context.Context, store *policyStore) (allow, deny time.Duration, err error) {
	p := &policy{ObjectMeta: metav1.ObjectMeta{Name: "opening", Namespace: namespace}, Spec: o.spec}
	follow := func(write func(context.Context, *policy) error, allowed bool) (time.Duration, error) {
		if err := write(ctx, p); err != nil {
			return 0, err
		}
		accepted := time.Now()
		followed, err := o.route.await(ctx, allowed)
		return followed.Sub(accepted), err
	}
	if allow, err = follow(store.create, true); err != nil {
		return 0, 0, err
	}
	deny, err = follow(store.delete, false)
	return allow, deny, err
}

// timeReactions judges by the slowest change.
func timeReactions(ctx context.Context, store *policyStore, p realPods) error {
	fmt.Printf("    From the API's accepting a policy change until traffic follows; target: under %s\n", reactionTarget)
	for _, o := range openings(p) {
		var allows, denials []time.Duration
		for range reactions {
			allow, deny, err := o.toggle(ctx, store)
			if err != nil {
				return err
			}
			allows, denials = append(allows, allow), append(denials, deny)
		}
		met := max(slices.Max(allows), slices.Max(denials)) < reactionTarget
		fmt.Printf("      %-22s allowed in %s, denied in %s: %s\n", o.title, spread(allows), spread(denials), verdict(met))
	}
	return nil
}
