package localvolumes

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/fake"

	"coven/shared/ledger"
	"coven/templates/localpath"
	"coven/test/sample"
)

func volumeOn(node, claim, provisioner string) *corev1.PersistentVolume {
	onNode := corev1.NodeSelectorRequirement{Key: corev1.LabelHostname, Operator: corev1.NodeSelectorOpIn, Values: []string{node}}
	return &corev1.PersistentVolume{
		ObjectMeta: metav1.ObjectMeta{Name: "pv-" + claim, Annotations: map[string]string{provisionedBy: provisioner, nodeAnnotation: node}},
		Spec: corev1.PersistentVolumeSpec{
			ClaimRef:     &corev1.ObjectReference{Namespace: "ns", Name: claim},
			NodeAffinity: &corev1.VolumeNodeAffinity{Required: &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{{MatchExpressions: []corev1.NodeSelectorRequirement{onNode}}}}},
		},
		Status: corev1.PersistentVolumeStatus{Phase: corev1.VolumeBound},
	}
}

func TestARemovalWaitsForAYesToEachVolume(t *testing.T) {
	l := sample.Ledger(t)
	l.Juju = true
	g := ledger.Grant{Enrolment: ledger.Enrolment{Unit: "worker/1", Node: "one"}}
	client := fake.NewClientset(volumeOn("one", "db", localpath.Provisioner), volumeOn("one", "by-hand", ""), volumeOn("two", "other", localpath.Provisioner))
	const want = "one holds the data of these claims: ns/by-hand, ns/db; save what you need, and agree to lose it with: juju run master/leader discard-volumes unit=worker/1"
	if err := CheckRemoval(t.Context(), client, l, g); err == nil || err.Error() != want {
		t.Fatalf("got %v", err)
	}
	if names, err := discard(t.Context(), client, "one"); err != nil || len(names) != 2 {
		t.Fatalf("discarded %q: %v", names, err)
	}
	sample.Check(t, CheckRemoval(t.Context(), client, l, g))
	for _, claim := range strings.Fields("a b c d e") {
		sample.Check(t, client.Tracker().Add(volumeOn("one", claim, localpath.Provisioner)))
	}
	if err := CheckRemoval(t.Context(), client, l, g); err == nil || !strings.Contains(err.Error(), "ns/a, ns/b, ns/c, 2 more;") {
		t.Errorf("with later volumes: %v", err)
	}
	if err := CheckRemoval(t.Context(), client, l, ledger.Grant{Enrolment: ledger.Enrolment{Node: "two"}}); err == nil {
		t.Error("the yes covers another node")
	}
}

func TestWarnings(t *testing.T) {
	claim := func(class string, access corev1.PersistentVolumeAccessMode, mode corev1.PersistentVolumeMode) runtime.Object {
		return &corev1.PersistentVolumeClaim{
			ObjectMeta: metav1.ObjectMeta{Namespace: "ns", Name: "new"},
			Spec:       corev1.PersistentVolumeClaimSpec{StorageClassName: &class, AccessModes: []corev1.PersistentVolumeAccessMode{access}, VolumeMode: &mode},
		}
	}
	const once, many, files, block = corev1.ReadWriteOnce, corev1.ReadWriteMany, corev1.PersistentVolumeFilesystem, corev1.PersistentVolumeBlock
	released := volumeOn("gone", "db", localpath.Provisioner)
	released.Status.Phase = corev1.VolumeReleased
	for name, c := range map[string]struct {
		objects []runtime.Object
		want    string
	}{
		"all is well":      {[]runtime.Object{claim("local", once, files), volumeOn("here", "db", localpath.Provisioner)}, ""},
		"its node is gone": {[]runtime.Object{claim("local", once, files), volumeOn("gone", "db", localpath.Provisioner)}, "claim ns/db: its data is on gone"},
		"its claim too":    {[]runtime.Object{claim("local", once, files), released}, ""},
		"shared":           {[]runtime.Object{claim("local", many, files)}, "ns/new gets no volume: it asks for ReadWriteMany"},
		"a device":         {[]runtime.Object{claim("local", once, block)}, "a block device"},
		"another class":    {[]runtime.Object{claim("cephfs", many, files)}, ""},
	} {
		class := &storagev1.StorageClass{ObjectMeta: metav1.ObjectMeta{Name: "local"}, Provisioner: localpath.Provisioner}
		found, err := observe(t.Context(), fake.NewClientset(append(c.objects, class)...))
		sample.Check(t, err)
		got := append(found.stranded(func(node string) bool { return node == "here" }), found.unsupported()...)
		if len(got) != min(len(c.want), 1) || len(got) == 1 && (got[0].IsFault() || !strings.Contains(got[0].Error(), c.want)) {
			t.Errorf("%s: got %v, want %q", name, got, c.want)
		}
	}
}
