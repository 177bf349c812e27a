//go:build cluster

package images

import (
	"encoding/binary"
	"fmt"
	"strings"
	"testing"
	"unicode/utf16"

	h "coven/test/harness"
)

const master, worker = "master/0", "worker/0"

const bundle = `applications:
  master: {charm: coven-master, num_units: 1}
  worker: {charm: coven-worker, num_units: 0}
relations: [[master, worker]]
`

func TestMain(m *testing.M) { h.Main(m) }

func TestSlowImagesAndInput(t *testing.T) {
	m := h.Deploy(t, h.File(t, "bundle.yaml", bundle))
	for _, step := range []struct {
		name string
		run  func(*testing.T, *h.Model)
	}{
		{"etcdctl and crictl need no flags", toolsNeedNoFlags},
		{"CoreDNS takes upstream's plugins", corednsTakesUpstreamsPlugins},
		{"a compressed archive runs by its short name and by digest", runsByNameAndDigest},
		{"an archive that nodes cannot use is refused plainly", refusesUnusableArchives},
		{"an image can be unloaded", unloads},
		{"a large manifest is taken as Windows saves it", takesALargeManifest},
		{"own pods start when images are always pulled", ownPodsStartWhenAlwaysPulled},
		{"own images are never pulled from localhost", neverPullsFromLocalhost},
	} {
		t.Run(step.name, func(t *testing.T) { step.run(t, m) })
	}
}

func toolsNeedNoFlags(t *testing.T, m *h.Model) {
	h.Contains(t, m.Run(t, h.Exec(master, "etcdctl", "member", "list")...), "master-0")
	pods := m.Try(nil, h.Exec(master, "crictl", "pods")...)
	h.Contains(t, pods.Stdout, "kube-apiserver-master-0")
	h.Equal(t, "crictl's complaints", pods.Stderr, "")
	// This is the PATH of someone who logs in.
	h.Contains(t, m.Sh(t, master, "PATH=/usr/local/bin:/usr/bin; crictl --version; etcdctl version"),
		"crictl version v1.", "etcdctl version: "+strings.TrimPrefix(h.Payload.Etcd, "v"))
	// Upstream's usual flags and variables still count.
	m.Sh(t, master, `cd /etc/kubernetes/pki/etcd
		etcdctl --endpoints https://127.0.0.1:2379 --cacert ca.crt --cert server.crt --key server.key endpoint health
		ETCDCTL_CACERT=ca.crt etcdctl endpoint health`)
	h.Contains(t, m.TrySh(master, "etcdctl --cacert /absent endpoint health").Output(), "/absent")
}

func takesALargeManifest(t *testing.T, m *h.Model) {
	const manifest = "apiVersion: v1\r\nkind: ConfigMap\r\nmetadata: {name: large}\r\ndata:\r\n  text: |\r\n%s"
	const line = "    \"é\" is <text>\r\n"
	for _, c := range []struct {
		lines  int
		encode func(string) string
	}{
		{30_000, func(s string) string { return "\ufeff" + s }},
		{1, func(s string) string {
			var data []byte
			for _, unit := range utf16.Encode([]rune("\ufeff" + s)) {
				data = binary.LittleEndian.AppendUint16(data, unit)
			}
			return string(data)
		}},
	} {
		m.Run(t, "config", "master", "extra-manifests=@"+h.File(t, "large.yaml", c.encode(fmt.Sprintf(manifest, strings.Repeat(line, c.lines)))))
		h.Eventually(t, func() error {
			got := m.Try(nil, "kubectl", "--", "get", "configmap", "large", "-o", "jsonpath={.data.text}").Stdout
			return h.Is("the ConfigMap has its text", got == strings.Repeat("\"é\" is <text>\n", c.lines), true)
		})
	}
}
