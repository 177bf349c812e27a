package volumes

import (
	"cmp"
	"context"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"coven/shared/storage"
)

func claimReference(claim *corev1.PersistentVolumeClaim) corev1.ObjectReference {
	return corev1.ObjectReference{APIVersion: "v1", Kind: "PersistentVolumeClaim", Namespace: claim.Namespace, Name: claim.Name, UID: claim.UID}
}

// warn makes an Event of err, if there is one, and returns it.
func (c *controller) warn(ctx context.Context, about corev1.ObjectReference, reason string, err error) error {
	if shouldReport(ctx, err) {
		c.event(ctx, about, corev1.EventTypeWarning, reason, err.Error())
	}
	return err
}

// event keeps one Event for each object and reason, with the latest message. client-go's recorder would go quiet
// on a failure that repeats, and so hide a new cause. An Event that cannot be saved is dropped; the log has the
// same message.
func (c *controller) event(ctx context.Context, about corev1.ObjectReference, kind, reason, message string) {
	api := c.Client.CoreV1().Events(cmp.Or(about.Namespace, metav1.NamespaceDefault))
	name, now := string(about.UID)+"."+strings.ToLower(reason), metav1.Now()
	switch e, err := api.Get(ctx, name, metav1.GetOptions{}); {
	case err == nil:
		e.Message, e.LastTimestamp, e.Count = message, now, e.Count+1
		_, _ = api.Update(ctx, e, metav1.UpdateOptions{})
	case apierrors.IsNotFound(err):
		_, _ = api.Create(ctx, &corev1.Event{
			ObjectMeta: metav1.ObjectMeta{Name: name}, InvolvedObject: about, Source: corev1.EventSource{Component: storage.Driver},
			Type: kind, Reason: reason, Message: message, FirstTimestamp: now, LastTimestamp: now, Count: 1,
		}, metav1.CreateOptions{})
	}
}
