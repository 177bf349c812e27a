//go:build cluster

package etcd

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/dustin/go-humanize"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	h "coven/test/harness"
)

const database = "/var/lib/etcd/member/snap/db"

func TestMain(m *testing.M) { h.Main(m) }

func bundle(t *testing.T, masters int, options string) string {
	t.Helper()
	return h.File(t, "bundle.yaml", fmt.Sprintf("applications: {master: {charm: coven-master, num_units: %d, options: {%s}}}", masters, options))
}

// act runs an action that must succeed, and returns its results.
func act(t *testing.T, m *h.Model, unit string, words ...string) map[string]string {
	t.Helper()
	var tasks map[string]struct{ Results map[string]any }
	h.Must(t, json.Unmarshal([]byte(m.Run(t, append([]string{"run", "--format", "json", unit}, words...)...)), &tasks))
	results := map[string]string{}
	for name, value := range tasks[unit].Results {
		results[name] = fmt.Sprint(value)
	}
	return results
}

func write(t *testing.T, m *h.Model, label string, bytes int) error {
	t.Helper()
	_, err := m.Kube(t).CoreV1().ConfigMaps("default").Create(t.Context(), &corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{GenerateName: label + "-", Labels: map[string]string{label: ""}},
		Data:       map[string]string{"text": strings.Repeat(label, bytes/len(label))},
	}, metav1.CreateOptions{})
	return err
}

// fill writes until etcd refuses, and until the masters can make no more room.
func fill(t *testing.T, m *h.Model) {
	t.Helper()
	h.Eventually(t, func() error {
		var err error
		for i := 0; i < 100 && err == nil; i++ {
			err = write(t, m, "filler", 900_000)
		}
		if err := h.Has(fmt.Sprint(err), "database space exceeded"); err != nil {
			return err
		}
		for _, unit := range m.Units(t, "master") {
			if c, full := m.Unit(t, unit).Conditions.Find("etcd-full"); !full || c.Severity != "blocked" || c.Heals {
				return fmt.Errorf("%s is not blocked for good: %+v", unit, m.Unit(t, unit).Conditions)
			}
		}
		return nil
	})
	t.Log(m.Run(t, "status"), act(t, m, "master/0", "etcd-status"))
}

func deleteFiller(t *testing.T, m *h.Model) {
	t.Helper()
	h.Eventually(t, func() error {
		return m.Kube(t).CoreV1().ConfigMaps("default").DeleteCollection(t.Context(), metav1.DeleteOptions{}, metav1.ListOptions{LabelSelector: "filler"})
	})
}

// wantWrites allows for a connection to an API server that has restarted, and for no other refusal.
func wantWrites(t *testing.T, m *h.Model) {
	t.Helper()
	h.Eventually(t, func() error {
		err := write(t, m, "mark", 10)
		if err != nil && strings.Contains(err.Error(), "etcdserver") {
			t.Fatal(err)
		}
		return err
	})
}

func size(t *testing.T, text string) uint64 {
	t.Helper()
	bytes, err := humanize.ParseBytes(text)
	h.Must(t, err)
	return bytes
}

// damage runs a script on a master's files while its etcd is down.
func damage(t *testing.T, m *h.Model, unit, script string) {
	t.Helper()
	m.Sh(t, unit, `systemctl stop kubelet coven-master; pid=$(pidof etcd); kill -9 $pid; while test -e /proc/$pid; do sleep 0.1; done
		`+script+`; systemctl start kubelet coven-master`)
}

// breakPages keeps the database's two first pages, which say where the others are.
const breakPages = "dd if=/dev/urandom of=" + database + " bs=4096 seek=2 count=4096 conv=notrunc status=none"
