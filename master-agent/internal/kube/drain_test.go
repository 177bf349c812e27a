package kube

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
)

// drainee is an API with one node. The fake clientset has no REST client, which
// evictions use.
type drainee struct {
	pods              []corev1.Pod
	evictionStatus    int
	cordoned, evicted atomic.Bool
}

func (d *drainee) client(t *testing.T) Nodes {
	mux := http.NewServeMux()
	answer := func(pattern string, status int, body any, called *atomic.Bool) {
		data, err := json.Marshal(body)
		if err != nil {
			t.Fatal(err)
		}
		mux.HandleFunc(pattern, func(w http.ResponseWriter, _ *http.Request) {
			if called != nil {
				called.Store(true)
			}
			w.Header().Set("Content-Type", "application/json")
			w.WriteHeader(status)
			fmt.Fprint(w, string(data))
		})
	}
	budget := func(app string) policyv1.PodDisruptionBudget {
		return policyv1.PodDisruptionBudget{
			ObjectMeta: metav1.ObjectMeta{Name: app},
			Spec:       policyv1.PodDisruptionBudgetSpec{Selector: &metav1.LabelSelector{MatchLabels: map[string]string{"app": app}}},
		}
	}
	node := corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "n"}}
	answer("GET /api/v1/nodes/n", http.StatusOK, node, nil)
	answer("PATCH /api/v1/nodes/n", http.StatusOK, node, &d.cordoned)
	answer("GET /api/v1/pods", http.StatusOK, corev1.PodList{Items: d.pods}, nil)
	answer("POST /api/v1/namespaces/shop/pods/db-0/eviction", d.evictionStatus, nil, &d.evicted)
	answer("GET /apis/policy/v1/namespaces/shop/poddisruptionbudgets", http.StatusOK,
		policyv1.PodDisruptionBudgetList{Items: []policyv1.PodDisruptionBudget{budget("web"), budget("db")}}, nil)
	server := httptest.NewServer(mux)
	t.Cleanup(server.Close)
	typed, err := kubernetes.NewForConfig(&rest.Config{Host: server.URL})
	if err != nil {
		t.Fatal(err)
	}
	return Nodes{typed: typed}
}

func TestDrain(t *testing.T) {
	bare := func(p *corev1.Pod) { p.OwnerReferences = nil }
	scratch := func(p *corev1.Pod) {
		p.Spec.Volumes = []corev1.Volume{{VolumeSource: corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}}}}
	}
	const stopping, wouldLose = "waiting for pod shop/db-0 to stop", ": shop/db-0; pass force=true to lose them"
	for name, c := range map[string]struct {
		change  func(*corev1.Pod)
		loss    Loss
		evicted bool
		status  int
		want    string
	}{
		"free":                     {evicted: true, want: stopping},
		"held":                     {status: http.StatusTooManyRequests, evicted: true, want: "pod shop/db-0 is held by budget shop/db;"},
		"failing":                  {status: http.StatusInternalServerError, evicted: true, want: "cannot evict pod shop/db-0"},
		"stopping":                 {change: func(p *corev1.Pod) { p.DeletionTimestamp = new(metav1.Now()) }, want: stopping},
		"static":                   {change: func(p *corev1.Pod) { p.Annotations = map[string]string{corev1.MirrorPodAnnotationKey: "x"} }},
		"no controller":            {change: bare, want: "no controller" + wouldLose},
		"emptyDir":                 {change: scratch, want: "emptyDir data: shop/db-0; pass delete-emptydir-data=true"},
		"a rollout, emptyDir":      {change: scratch, loss: LoseScratch, evicted: true, want: stopping},
		"a rollout, no controller": {change: bare, loss: LoseScratch, want: "no controller" + wouldLose},
		"forced":                   {change: bare, loss: LosePods, evicted: true, want: stopping},
		"forced, emptyDir":         {change: scratch, loss: LosePods, evicted: true, want: stopping},
	} {
		t.Run(name, func(t *testing.T) {
			pod := corev1.Pod{ObjectMeta: metav1.ObjectMeta{
				Namespace: "shop", Name: "db-0", Labels: map[string]string{"app": "db"},
				OwnerReferences: []metav1.OwnerReference{{Kind: "StatefulSet", Controller: new(true)}},
			}}
			if c.change != nil {
				c.change(&pod)
			}
			d := &drainee{pods: []corev1.Pod{pod}, evictionStatus: max(c.status, http.StatusCreated)}
			err := d.client(t).Drain(t.Context(), "n", c.loss)
			if (err != nil) != (c.want != "") || err != nil && !strings.Contains(err.Error(), c.want) {
				t.Errorf("got %v, want %q", err, c.want)
			}
			// A drain that is refused leaves the node open.
			if d.evicted.Load() != c.evicted || d.cordoned.Load() == errors.Is(err, ErrWouldLose) {
				t.Errorf("evicted is %t, and cordoned is %t", d.evicted.Load(), d.cordoned.Load())
			}
		})
	}
}

func TestAPodThatCameDespiteTheCordonIsLeft(t *testing.T) {
	cordoned := metav1.Unix(1000, 0)
	node := &corev1.Node{Spec: corev1.NodeSpec{Taints: []corev1.Taint{{Key: corev1.TaintNodeUnschedulable, Effect: "NoSchedule", TimeAdded: &cordoned}}}}
	everything := []corev1.Toleration{{Operator: corev1.TolerationOpExists}}
	for name, c := range map[string]struct {
		created     int64
		tolerations []corev1.Toleration
		want        bool
	}{
		"came back":             {1001, everything, true},
		"was there before":      {999, everything, false},
		"slipped in regardless": {1001, nil, false},
	} {
		pod := corev1.Pod{ObjectMeta: metav1.ObjectMeta{CreationTimestamp: metav1.Unix(c.created, 0)}, Spec: corev1.PodSpec{Tolerations: c.tolerations}}
		if got := cameDespiteCordon(pod, node); got != c.want {
			t.Errorf("%s: got %v", name, got)
		}
	}
}
