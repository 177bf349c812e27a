//go:build cluster

package driver

import (
	"reflect"
	"strings"
	"testing"
	"time"

	registration "k8s.io/kubelet/pkg/apis/pluginregistration/v1"

	"coven/shared/storage"
	h "coven/test/harness"
)

func testPrepare(t *testing.T, w *world) {
	h.Equal(t, "the users", w.prepared.Controller.User+" "+w.prepared.Node.User, "coven-one coven-one-node")
	h.Equal(t, "a second run", reflect.DeepEqual(decode[storage.Prepared](t, w.prepare(t, w.admin)), w.prepared), true)

	config := w.admin
	config.Cluster = "changed"
	w.ceph.sh(t, "ceph auth add client.coven-changed mon 'allow *'")
	h.Must(t, w.prepare(t, config).Err())
	h.Contains(t, w.ceph.sh(t, "ceph auth get client.coven-changed | grep caps"), "profile rbd pool="+pool, `caps mon = "allow r, allow command`, "with format=json")

	limited := w.admin
	limited.Credential = w.prepared.Controller
	got := decode[storage.Prepared](t, w.prepare(t, limited))
	h.Equal(t, "a limited user is kept", got.Controller == limited.Credential && got.Node == limited.Credential, true)

	for want, change := range map[string]func(*storage.Config){
		"refuses the key":    func(c *storage.Config) { c.Key = w.prepared.Node.Key },
		"not a Ceph key":     func(c *storage.Config) { c.Key = c.Key[1:] },
		"no monitor answers": func(c *storage.Config) { c.Monitors = []string{"127.0.0.1:1"} },
		"has no pool absent": func(c *storage.Config) { c.Pool = "absent" },
		"does not allow":     func(c *storage.Config) { c.Pool = "cephfs." + c.FileSystem + ".meta" },
	} {
		config, began := limited, time.Now()
		change(&config)
		r := w.prepare(t, config)
		h.Contains(t, r.Stderr, "ERROR cannot prepare Ceph: ", want)
		if r.Code != 1 || strings.Count(r.Output(), "\n") != 1 || strings.Contains(r.Output(), config.Key) || time.Since(began) > 20*time.Second {
			t.Errorf("after %s: %v", time.Since(began), r.Err())
		}
	}

	probe := w.a.probe(t)
	t.Logf("%+v", probe)
	h.Equal(t, "the probe is complete", probe.Health != "" && probe.HasFileSystem && probe.Available > 0 && probe.RBD != "" && probe.CephFS != "", true)
	h.Equal(t, "the clients", decode[storage.Probe](t, w.a.try(program+" clients")).RBD, probe.RBD)

	info, err := registration.NewRegistrationClient(w.a.dial(t, registrationSocket)).GetInfo(t.Context(), &registration.InfoRequest{})
	h.Must(t, err)
	h.Equal(t, "the plugin", info.GetName()+" "+info.GetEndpoint(), storage.Driver+" "+nodeSocket)
	h.Equal(t, "the socket's folder", w.a.sh(t, "stat -c %a $(dirname "+nodeSocket+")"), "700")
}

func (n *node) probe(t *testing.T) storage.Probe {
	t.Helper()
	probe := decode[storage.Probe](t, n.try(program+" probe --config "+nodeConfig))
	h.Equal(t, "the address", probe.Address.String(), n.address)
	return probe
}
