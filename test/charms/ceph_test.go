//go:build cluster

package charms

import (
	"fmt"
	"os"
	"slices"
	"testing"

	"coven/cli/provider/local"
	"coven/shared/payload/build"
	"coven/shared/storage"
	h "coven/test/harness"
	"coven/test/juju"
	"coven/test/juju/charmtest"
)

func TestCeph(t *testing.T) {
	m := newModel(t, "3.6", 0)
	cache, err := build.DefaultCache()
	h.Must(t, err)
	packages, err := local.BuildPackages(t.Context(), cache, slices.Concat(storage.ClientPackages(), storage.ServerPackages()), nil)
	h.Must(t, err)
	m.OfferPackages(packages)
	m.step(t, "deploy with ceph-dev", deploysWithCephDev)
	m.step(t, "relate to ceph-mon", relatesToAMonitor)
	m.step(t, "remove that relation with a volume in use", keepsVolumesWithoutTheRelation)
	m.step(t, "connect by options, with a secret", connectsByOptions)
}

const classes = "kubectl get storageclass -o name | wc -l"

func deploysWithCephDev(t *testing.T, m model) {
	// Paths start from the bundle's folder, and a second document is an overlay.
	core, err := os.ReadFile(packed("core.yaml"))
	h.Must(t, err)
	overlay, err := os.ReadFile(packed("ceph.yaml"))
	h.Must(t, err)
	bundle := packed(fmt.Sprintf("test-%d.yaml", os.Getpid()))
	h.Must(t, os.WriteFile(bundle, slices.Concat(core, []byte("---\n"), overlay), 0o600))
	t.Cleanup(func() { h.Must(t, os.Remove(bundle)) })
	m.Deploy(bundle)
	m.awaitStatus("master/0", "active", "Ceph HEALTH_")
	m.WaitActive(patience)
	m.await(t, "master/0", classes, "3")
	m.RemoveRelation("master", "ceph")
	m.await(t, "master/0", classes, "0")
	m.awaitStatus("ceph/0", "blocked", "juju integrate")
}

func relatesToAMonitor(t *testing.T, m model) {
	script, err := os.ReadFile("testdata/ceph-mon.py")
	h.Must(t, err)
	dir := t.TempDir()
	charmtest.Pack(t, dir, "ceph-mon", map[string]string{
		"metadata.yaml": "{name: ceph-mon, summary: s, description: d, provides: {client: {interface: ceph-client}}}",
		"dispatch":      string(script),
	})
	m.Deploy(charmtest.File(t, dir, "bundle.yaml", "applications: {ceph-mon: {charm: ./ceph-mon.charm}}"))
	m.AddUnit("ceph-mon", 1, m.Status().Units["ceph/0"].Machine)

	m.Configure("master", map[string]string{"ceph-pool": "refused"})
	m.Integrate("master:ceph-client", "ceph-mon:client")
	m.awaitStatus("master/0", "blocked", "there is no room for the pool")
	m.Configure("master", map[string]string{"ceph-pool": "brokered"})
	m.awaitStatus("master/0", "active", "Ceph HEALTH_")
	h.Equal(t, "skipped checks", m.run(t, "e2e/0", "test", nil).Results["skipped"], "0")
	user := m.sh(t, "worker/0", `sed -n 's/.*"user": "\(.*\)".*/\1/p' `+storage.NodeConfig)
	h.Contains(t, m.sh(t, "ceph/0", "ceph auth get client."+user+" | grep caps"), "profile rbd pool=brokered")
}

func keepsVolumesWithoutTheRelation(t *testing.T, m model) {
	m.sh(t, "master/0", `echo '{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: kept},
		spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 320Mi}}}}' | kubectl apply -f -
		kubectl wait --for jsonpath={.status.phase}=Bound pvc/kept --timeout 2m`)
	m.RemoveRelation("master", "ceph-mon")
	m.awaitStatus("master/0", "active", "Juju has options for master that are not applied")
	h.Contains(t, m.run(t, "master/leader", "plan", nil).Results["plan"], "disconnect Ceph, once no volume or snapshot is left")
	m.run(t, "master/leader", "apply", nil)
	m.awaitStatus("master/0", "blocked", "cannot let go of Ceph while volumes exist (1)")
	m.await(t, "ceph/0", "rbd ls brokered | wc -l", "1")
}

func connectsByOptions(t *testing.T, m model) {
	uri := m.AddSecret("master", map[string]string{"value": m.sh(t, "ceph/0", "ceph auth get-key client.admin")})
	m.Configure("master", map[string]string{"ceph-monitors": m.Status().Units["ceph/0"].Address, "ceph-key": uri})
	m.awaitStatus("master/0", "active", "Ceph HEALTH_")
	m.sh(t, "master/0", "kubectl delete pvc/kept")
	m.await(t, "ceph/0", "rbd ls brokered | wc -l", "0")
	m.Destroy()
	m.Wait("the model to be empty", patience, func(s juju.Status) bool { return len(s.Units) == 0 })
}
