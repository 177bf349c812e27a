package kube

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"coven/shared/catalog"
	"coven/shared/storage"
)

func TestADisruptionNamesWhatDoesNotComeBack(t *testing.T) {
	var cluster struct {
		Pods    []corev1.Pod
		Volumes []corev1.PersistentVolume
	}
	if err := yaml.Unmarshal([]byte(`
pods:
  - {metadata: {namespace: a, name: bare}, spec: {nodeName: one}}
  - {metadata: {namespace: a, name: ended}, spec: {nodeName: one}, status: {phase: Succeeded}}
  - {metadata: {namespace: a, name: tolerant}, spec: {nodeName: one, tolerations: [{key: gone, operator: Exists}]}}
  - {metadata: {namespace: kube-system, name: metrics, labels: {k8s-app: metrics-server}}, spec: {nodeName: one, volumes: [{emptyDir: {}}]}}
  - {metadata: {namespace: local-path-storage, name: helper, labels: {k8s-app: local-path-provisioner}}, spec: {nodeName: one}}
  - metadata: {namespace: a, name: db, ownerReferences: [{kind: StatefulSet, controller: true}]}
    spec:
      nodeName: one
      containers: [{volumeMounts: [{name: data}, {name: zone, readOnly: true}]}]
      volumes:
        - {name: tmp, emptyDir: {}}
        - {name: data, hostPath: {path: /srv}}
        - {name: zone, hostPath: {path: /etc/localtime}}
        - {name: claim, persistentVolumeClaim: {claimName: db}}
volumes:
  - {metadata: {name: path}, spec: {hostPath: {path: /x}, claimRef: {namespace: a, name: db}}}
  - {metadata: {name: here}, spec: {nodeAffinity: {required: {nodeSelectorTerms: [{matchExpressions: [{operator: In, values: [zone]}, {operator: In, values: [one]}]}]}}}}
  - {metadata: {name: there}, spec: {nodeAffinity: {required: {nodeSelectorTerms: [{matchExpressions: [{operator: In, values: [two]}]}]}}}}
  - {metadata: {name: rbd}, spec: {csi: {driver: `+storage.Driver+`}}}
`), &cluster); err != nil {
		t.Fatal(err)
	}
	one := map[string]bool{"one": true}
	for name, c := range map[string]struct {
		Disruption
		want []string
	}{
		"a removal": {Disruption{Removed: one}, []string{"pod a/bare", "pod a/tolerant", "emptyDir tmp", "/srv", "path (claim a/db)", "PersistentVolume here"}},
		"a drain":   {Disruption{Drained: one}, []string{"emptyDir tmp"}},
		"a taint":   {Disruption{Tainted: map[string][]catalog.Taint{"one": {{Key: "gone", Effect: "NoExecute"}}}}, []string{"pod a/bare", "emptyDir tmp"}},
		"Ceph goes": {Disruption{CephRemoved: true}, []string{"PersistentVolume rbd"}},
	} {
		got := c.losses(cluster.Pods, cluster.Volumes)
		if len(got) != len(c.want) {
			t.Errorf("%s: got %q", name, got)
			continue
		}
		for i, want := range c.want {
			if !strings.Contains(got[i], want) {
				t.Errorf("%s: no %q in %q", name, want, got[i])
			}
		}
	}
}
