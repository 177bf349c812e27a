package enforcer

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"coven/shared/netpol"
)

// eventRefresh is how often a lasting fault's Event is made again, since Events expire.
const eventRefresh = time.Minute

// postEvents puts an Event on each policy that cannot be programmed, until ctx ends.
func postEvents(ctx context.Context, k *known, c clients, node string, log *slog.Logger) {
	var posted []*netpol.Policy
	for ctx.Err() == nil {
		round, cancel := context.WithTimeout(ctx, eventRefresh)
		k.await(round, func() bool {
			isNew := !slices.Equal(posted, k.outcome.faulty)
			posted = k.outcome.faulty
			return isNew
		})
		cancel()
		for _, p := range posted {
			err := c.core.Post().Namespace(p.Namespace).Resource("events").Body(eventOn(p, node)).Timeout(catchUpTimeout).Do(ctx).Error()
			if err != nil && !apierrors.IsAlreadyExists(err) {
				log.Warn("cannot post an Event", "policy", p.String(), "error", err)
			}
		}
	}
}

// eventOn gives the Event the same name on every node, so that a policy has one and not thousands.
func eventOn(p *netpol.Policy, node string) *corev1.Event {
	now := metav1.Now()
	return &corev1.Event{
		ObjectMeta: metav1.ObjectMeta{Namespace: p.Namespace, Name: fmt.Sprintf("coven-policy.%s.%d", p.UID, p.Generation)},
		InvolvedObject: corev1.ObjectReference{
			APIVersion: networkingv1.SchemeGroupVersion.String(), Kind: "NetworkPolicy", Namespace: p.Namespace, Name: p.Name, UID: p.UID,
		},
		Type: corev1.EventTypeWarning, Reason: "NotProgrammed",
		Message: fmt.Sprintf("Its pods are isolated, and what cannot be programmed allows nothing: %s", p.Fault),
		Source:  corev1.EventSource{Component: "coven-network-policy", Host: node},
		Count:   1, FirstTimestamp: now, LastTimestamp: now,
	}
}
