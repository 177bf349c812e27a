//go:build cluster

package charms

import (
	"strings"
	"testing"

	"coven/shared/payload"
	"coven/templates/localpath"
	h "coven/test/harness"
)

const podWithClaim = `
{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: data}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}
---
apiVersion: v1
kind: Pod
metadata: {name: db}
spec:
  containers: [{name: main, image: "` + payload.ToolboxImage + `", volumeMounts: [{name: data, mountPath: /data}]}]
  volumes: [{name: data, persistentVolumeClaim: {claimName: data}}]
`

func TestARemovalWaitsForAYesToLocalVolumes(t *testing.T) {
	m := newModel(t, "3.6", 0)
	m.KeepMachines()
	m.Deploy(packed("core.yaml"))
	m.WaitActive(patience)
	m.sh(t, "master/0", "kubectl apply -f - <<'END'"+podWithClaim+"END\nkubectl wait --for condition=Ready pod/db --timeout 2m")
	sum := m.sh(t, "master/0", "kubectl exec db -- /toolbox write /data/file 1000")
	holder := "worker/0"
	if m.sh(t, "master/0", "kubectl get pod db -o jsonpath={.spec.nodeName}") != m.sh(t, holder, "hostname") {
		holder = "worker/1"
	}
	machine, unit := m.Status().Units[holder].Machine, map[string]string{"unit": holder}
	if early := m.Run("master/0", "discard-volumes", unit); !strings.Contains(early.Stderr, "is not being removed") {
		t.Errorf("a yes before the removal gives %+v", early)
	}

	m.RemoveUnit(holder, false)
	m.awaitStatus(holder, "maintenance", "default/data")
	h.Contains(t, m.Status().Units[holder].Message, "juju run master/leader discard-volumes unit="+holder)
	h.Equal(t, "the data, while the removal waits", m.sh(t, "master/0", "kubectl exec db -- /toolbox sum /data/file"), sum)

	m.run(t, "master/0", "discard-volumes", unit)
	m.awaitGone(holder)
	left, err := m.Exec(machine, "sh", "-c", "sha256sum "+localpath.Folder+"/*/file")
	h.Must(t, err)
	h.Contains(t, left, sum)
}
