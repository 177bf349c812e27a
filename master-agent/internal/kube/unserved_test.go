package kube

import (
	"reflect"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestOnlyWhatNothingWillProvideIsUnserved(t *testing.T) {
	now := time.Now()
	old := func(name string) metav1.ObjectMeta { return metav1.ObjectMeta{Namespace: "ns", Name: name} }
	young, annotated := old("young"), old("annotated")
	young.CreationTimestamp, annotated.Annotations = metav1.NewTime(now), map[string]string{corev1.BetaStorageClassAnnotation: "fast"}
	claims := []corev1.PersistentVolumeClaim{
		{ObjectMeta: old("typo"), Spec: corev1.PersistentVolumeClaimSpec{StorageClassName: new("fsat")}},
		{ObjectMeta: old("plain")},
		{ObjectMeta: old("classed"), Spec: corev1.PersistentVolumeClaimSpec{StorageClassName: new("fast")}},
		{ObjectMeta: old("bound"), Spec: corev1.PersistentVolumeClaimSpec{VolumeName: "static"}},
		{ObjectMeta: young}, {ObjectMeta: annotated},
	}
	services := []corev1.Service{
		{ObjectMeta: old("pending")}, {ObjectMeta: young},
		{ObjectMeta: old("classed"), Spec: corev1.ServiceSpec{LoadBalancerClass: new("example.com/own")}},
		{ObjectMeta: old("served"), Status: corev1.ServiceStatus{LoadBalancer: corev1.LoadBalancerStatus{Ingress: []corev1.LoadBalancerIngress{{IP: "192.0.2.1"}}}}},
	}
	got := findUnserved(claims, []storagev1.StorageClass{{ObjectMeta: old("fast")}}, services, now)
	want := Unserved{Claims: []UnservedClaim{{"ns/plain", ""}, {"ns/typo", "fsat"}}, Classes: []string{"fast"}, Balancers: []string{"ns/pending"}}
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, want %+v", got, want)
	}
}
