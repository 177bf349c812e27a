//go:build cluster

package recovery

import (
	"path/filepath"
	"testing"

	"coven/shared/payload"
	h "coven/test/harness"
)

const withE2E = `
applications:
  master: {charm: coven-master, num_units: 1}
  worker: {charm: coven-worker, num_units: 1}
  e2e: {charm: coven-e2e, num_units: 1}
relations: [[master, worker], [master, e2e]]
`

// shop keeps its data on a local volume, behind a LoadBalancer Service.
const shop = `
{apiVersion: v1, kind: Service, metadata: {name: shop}, spec: {type: LoadBalancer, selector: {app: shop}, ports: [{port: 8080}]}}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: shop}
spec:
  selector: {matchLabels: {app: shop}}
  template:
    metadata: {labels: {app: shop}}
    spec:
      terminationGracePeriodSeconds: 1
      containers: [{name: main, image: "` + payload.ToolboxImage + `", volumeMounts: [{name: data, mountPath: /data}]}]
  volumeClaimTemplates:
    - metadata: {name: data}
      spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}
`

func TestTheDefaultAddonsServeAfterARestore(t *testing.T) {
	m := h.Deploy(t, h.File(t, "bundle.yaml", withE2E))
	awaitShop := func() {
		h.Eventually(t, func() error {
			return m.Try(nil, "kubectl", "--", "wait", "--for=condition=Ready", "pod/shop-0", "--timeout=10s").Err()
		})
	}
	address := func() string {
		m.Kubectl(t, "wait", "--for=jsonpath={.status.loadBalancer.ingress[0].ip}", "service/shop")
		return m.Kubectl(t, "get", "service", "shop", "-o", "jsonpath={.status.loadBalancer.ingress[0].ip}")
	}
	m.Apply(t, shop)
	awaitShop()
	sum, before := m.Kubectl(t, "exec", "shop-0", "--", "/toolbox", "write", "/data/file", "100000"), address()

	d := disaster{file: filepath.Join(t.TempDir(), "backup"), secret: h.File(t, "passphrase", passphrase)}
	m.Run(t, "backup", "-o", d.file, "--passphrase-file", d.secret)
	m.Run(t, "machine", "kill", "master/0")
	m.Run(t, d.restore()...)

	// The new pod must find the volume through the restored objects.
	m.Kubectl(t, "delete", "pod", "shop-0")
	awaitShop()
	h.Equal(t, "the data's checksum", m.Kubectl(t, "exec", "shop-0", "--", "/toolbox", "sum", "/data/file"), sum)
	h.Equal(t, "the Service's address", address(), before)
	// The e2e machine is no node, so it reaches the address only if that is announced.
	h.Eventually(t, func() error {
		return h.Has(m.TrySh("e2e/0", `bash -c 'exec 3<>/dev/tcp/`+before+`/8080; printf "GET / HTTP/1.0\r\n\r\n" >&3; cat <&3'`).Output(), "Hello from shop-0")
	})
	r := m.Try(nil, "run", "e2e/0", "test")
	h.Must(t, r.Err())
	h.Contains(t, r.Output(), "metrics: passed", "storage-local: passed", "load-balancer: passed")
}
