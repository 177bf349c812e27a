package kube

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"maps"
	"reflect"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"coven/shared/catalog"
	"coven/shared/spec"
)

// UnrelatedTaint keeps new pods off the nodes of an application that has no
// kube-control relation. It is not a cordon, which is the pause action's.
const UnrelatedTaint = "coven/unrelated"

// Marks are what a Node must carry.
type Marks struct {
	spec.Pool
	// Subnets has the IPv4 one first.
	Subnets   catalog.Ranges
	Unrelated bool
	// Secret signs the annotation that lists what was set. A kubelet may write its Node's
	// annotations, and must not get an administrator's taint removed that way.
	Secret []byte
}

// marksAnnotation is the annotation that lists what the options put on a Node, so that
// it comes off when the options change.
const marksAnnotation = "coven/marks"

func (m Marks) sign(node, note string) string {
	mac := hmac.New(sha256.New, m.Secret)
	mac.Write([]byte(marksAnnotation + "\x00" + node + "\x00" + note))
	return base64.RawURLEncoding.EncodeToString(mac.Sum(nil)[:16]) + " " + note
}

// dropStale removes the marks that earlier options set and these do not, and lists these in the annotation.
// A label is listed as KEY, and a taint as KEY:EFFECT.
func (m Marks) dropStale(n *corev1.Node) {
	now := slices.Sorted(maps.Keys(m.Labels))
	for _, t := range m.Taints {
		now = append(now, t.Key+":"+t.Effect)
	}
	if _, note, _ := strings.Cut(n.Annotations[marksAnnotation], " "); hmac.Equal([]byte(m.sign(n.Name, note)), []byte(n.Annotations[marksAnnotation])) {
		for _, was := range strings.Fields(note) {
			if !slices.Contains(now, was) {
				delete(n.Labels, was)
				n.Spec.Taints = slices.DeleteFunc(n.Spec.Taints, func(t corev1.Taint) bool { return t.Key+":"+string(t.Effect) == was })
			}
		}
	}
	if len(now) == 0 {
		delete(n.Annotations, marksAnnotation)
	} else {
		metav1.SetMetaDataAnnotation(&n.ObjectMeta, marksAnnotation, m.sign(n.Name, strings.Join(now, " ")))
	}
}

// on returns the node with the marks, and whether that is a change.
func (m Marks) on(old *corev1.Node) (*corev1.Node, bool) {
	n := old.DeepCopy()
	m.dropStale(n)
	if n.Labels == nil && len(m.Labels) > 0 {
		n.Labels = map[string]string{}
	}
	maps.Copy(n.Labels, m.Labels)
	var taints []corev1.Taint
	for _, t := range m.Taints {
		taints = append(taints, corev1.Taint{Key: t.Key, Value: t.Value, Effect: corev1.TaintEffect(t.Effect)})
	}
	if m.Unrelated {
		taints = append(taints, corev1.Taint{Key: UnrelatedTaint, Effect: corev1.TaintEffectNoSchedule})
	} else {
		n.Spec.Taints = slices.DeleteFunc(n.Spec.Taints, func(t corev1.Taint) bool { return t.Key == UnrelatedTaint })
	}
	n.Spec.Taints = slices.DeleteFunc(n.Spec.Taints, func(t corev1.Taint) bool { return t.Key == catalog.UnmarkedTaint })
	for _, want := range taints {
		if i := slices.IndexFunc(n.Spec.Taints, func(t corev1.Taint) bool { return t.MatchTaint(&want) }); i >= 0 {
			n.Spec.Taints[i].Value = want.Value
		} else {
			n.Spec.Taints = append(n.Spec.Taints, want)
		}
	}
	// Kubernetes lets the subnets be set once, so a Node that is older than the cluster's IPv6
	// range lists only its IPv4 one. Only networks of the operator's own read them.
	if n.Spec.PodCIDR == "" {
		n.Spec.PodCIDR, n.Spec.PodCIDRs = m.Subnets.First().String(), strings.Split(m.Subnets.String(), ",")
	}
	return n, !reflect.DeepEqual(n, old)
}
