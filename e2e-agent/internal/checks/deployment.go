package checks

import (
	"context"
	"errors"
	"fmt"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
)

const (
	deploymentName     = "rollout"
	replicas           = 2
	revisionAnnotation = "coven/revision"
)

// rollout takes a Deployment through two revisions. It is the check that proves the
// controller manager and the scheduler at work.
type rollout struct{ in *workspace }

func (r rollout) try(ctx context.Context) error {
	api := r.in.client.AppsV1().Deployments(r.in.namespace)
	d, err := api.Get(ctx, deploymentName, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		d, err = api.Create(ctx, r.deployment(), metav1.CreateOptions{})
	}
	if err != nil {
		return fmt.Errorf("cannot create the Deployment: %w", err)
	}
	revision := d.Spec.Template.Annotations[revisionAnnotation]
	if err := r.checkRollout(ctx, d); err != nil {
		return fmt.Errorf("revision %s has not rolled out: %w", revision, err)
	}
	if revision == "2" {
		return nil
	}
	metav1.SetMetaDataAnnotation(&d.Spec.Template.ObjectMeta, revisionAnnotation, "2")
	if _, err := api.Update(ctx, d, metav1.UpdateOptions{}); err != nil {
		return fmt.Errorf("cannot change the Deployment: %w", err)
	}
	return errors.New("revision 2 has not rolled out: it has only just been made")
}

func (r rollout) deployment() *appsv1.Deployment {
	template := r.in.template(deploymentName)
	metav1.SetMetaDataAnnotation(&template.ObjectMeta, revisionAnnotation, "1")
	template.Spec.Containers[0].ReadinessProbe = &corev1.Probe{
		ProbeHandler:  corev1.ProbeHandler{HTTPGet: &corev1.HTTPGetAction{Port: intstr.FromInt32(toolboxPort)}},
		PeriodSeconds: 1,
	}
	return &appsv1.Deployment{
		ObjectMeta: metav1.ObjectMeta{Name: deploymentName},
		Spec: appsv1.DeploymentSpec{
			Replicas: new(int32(replicas)),
			Selector: &metav1.LabelSelector{MatchLabels: template.Labels},
			Template: template,
			// All new pods start at once, which halves the wait.
			Strategy: appsv1.DeploymentStrategy{RollingUpdate: &appsv1.RollingUpdateDeployment{MaxSurge: new(intstr.FromInt32(replicas))}},
		},
	}
}

func (r rollout) checkRollout(ctx context.Context, d *appsv1.Deployment) error {
	s := d.Status
	if s.ObservedGeneration < d.Generation {
		return errors.New("the controller manager has not acted on it")
	}
	if s.Replicas == replicas && s.UpdatedReplicas == replicas && s.AvailableReplicas == replicas {
		return nil
	}
	for _, c := range s.Conditions {
		if c.Type == appsv1.DeploymentReplicaFailure && c.Status == corev1.ConditionTrue {
			return errors.New(explain(c.Reason, c.Message))
		}
	}
	list, err := r.in.client.CoreV1().Pods(r.in.namespace).List(ctx, metav1.ListOptions{LabelSelector: appLabel + "=" + deploymentName})
	if err != nil {
		return fmt.Errorf("cannot list its pods: %w", err)
	}
	if waiting := slices.DeleteFunc(list.Items, func(p corev1.Pod) bool { return podReady(p) || p.DeletionTimestamp != nil }); len(waiting) > 0 {
		return r.in.whyPodsNotReady(ctx, waiting)
	}
	return fmt.Errorf("it should have %d pods, and has %d, of which %d are updated and %d available", replicas, s.Replicas, s.UpdatedReplicas, s.AvailableReplicas)
}
