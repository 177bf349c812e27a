package kube

import (
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

func TestCovensClassIsTheDefaultOnlyWhileNoOtherIs(t *testing.T) {
	// Each case lists the classes from the oldest, with "*" on a default and "~" on one with the older annotation.
	// One with "=" before it was made in the same second as the class before it.
	for _, c := range []struct {
		name, classes string
		want          bool
	}{
		{"local-path", "", true},
		{"local-path", "mine local-path", true},
		{"local-path", "mine local-path*", true},
		{"local-path", "mine*", false},
		{"local-path", "mine~", false},
		{"local-path", "local-path* mine*", false},
		{"local-path", "mine* local-path*", false},
		{"local-path", "local-path* ceph-xfs*", false},
		{"ceph-xfs", "local-path", true},
		{"ceph-xfs", "mine*", false},
		{"ceph-xfs", "mine* ceph-xfs", false},
		{"ceph-xfs", "ceph-xfs* mine*", false},
		{"ceph-xfs", "mine* ceph-xfs*", true},
		{"ceph-xfs", "ceph-xfs* =mine*", false},
		{"ceph-xfs", "mine* ceph-xfs* =yours*", false},
	} {
		var classes []unstructured.Unstructured
		created := time.Unix(1000, 0)
		for _, word := range strings.Fields(c.classes) {
			word, sameSecond := strings.CutPrefix(word, "=")
			if !sameSecond {
				created = created.Add(time.Second)
			}
			var class unstructured.Unstructured
			class.SetAPIVersion("storage.k8s.io/v1")
			class.SetKind("StorageClass")
			class.SetName(strings.TrimRight(word, "*~"))
			class.SetCreationTimestamp(metav1.NewTime(created))
			if mark := map[byte]string{'*': defaultMark(&class), '~': betaDefaultMark}[word[len(word)-1]]; mark != "" {
				class.SetAnnotations(map[string]string{mark: "true"})
			}
			classes = append(classes, class)
		}
		if got := mayBeDefault(c.name, classes); got != c.want {
			t.Errorf("%s among %q: got %v", c.name, c.classes, got)
		}
	}
}
