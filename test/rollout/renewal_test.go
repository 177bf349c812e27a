//go:build cluster

package rollout

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"maps"
	"net"
	"slices"
	"strings"
	"testing"
	"time"

	"coven/shared/payload"
	h "coven/test/harness"
)

// served returns the certificate that a port presents, whether or not it then wants one in return.
func served(address string) (cert *x509.Certificate, err error) {
	conn, err := tls.DialWithDialer(&net.Dialer{Timeout: 2 * time.Second}, "tcp", address, &tls.Config{
		InsecureSkipVerify: true,
		VerifyConnection:   func(s tls.ConnectionState) error { cert = s.PeerCertificates[0]; return nil },
	})
	if err == nil {
		_ = conn.Close()
	}
	if cert != nil {
		err = nil
	}
	return cert, err
}

// expiries asks every TLS port of the units that other machines reach.
func expiries(t *testing.T, m *h.Model, units ...string) map[string]time.Time {
	t.Helper()
	all := map[string]time.Time{}
	for _, unit := range units {
		ports, address := []string{"10250"}, m.Unit(t, unit).Address.String()
		if strings.HasPrefix(unit, "master") {
			ports = append(ports, "6443", "2379", "2380")
		}
		for _, port := range ports {
			cert, err := served(address + ":" + port)
			h.Must(t, err)
			all[unit+":"+port] = cert.NotAfter
		}
	}
	return all
}

func allRenewed(t *testing.T, first, now map[string]time.Time) {
	t.Helper()
	for port, expiry := range now {
		if !expiry.After(first[port]) || time.Now().After(expiry) {
			t.Errorf("%s serves a certificate that expires at %s; its first did at %s", port, expiry, first[port])
		}
	}
}

func lifetime(t *testing.T, life string) string {
	return h.File(t, "life.yaml", "applications:\n  master:\n    options: {certificate-lifetime: "+life+"}\n")
}

// TestOneMasterAndAWorkerRenew checks the cluster once its first certificates have expired,
// when only renewed ones can make it work.
func TestOneMasterAndAWorkerRenew(t *testing.T) {
	m := h.Deploy(t, h.File(t, "bundle.yaml", `
applications:
  master: {charm: coven-master, num_units: 1, options: {certificate-lifetime: 4m}}
  worker: {charm: coven-worker, num_units: 1}
relations: [[master, worker]]`))
	units := []string{"master/0", "worker/0"}
	first, secrets := expiries(t, m, units...), m.Secrets(t, "master/0")
	pod := m.Pod(t, "steady", "worker-0")
	before := m.Snapshot(t, "worker/0")

	sleepPast(first)
	m.Settle(t)
	allRenewed(t, first, expiries(t, m, units...))
	h.Equal(t, "secrets", m.Secrets(t, "master/0"), secrets)
	_, restarted := before.Again(t, m)["worker/0"].Since(before["worker/0"])
	h.Equal(t, "restarts on the worker", fmt.Sprint(slices.DeleteFunc(restarted, func(name string) bool { return name == "coredns" })), "[kubelet]")
	// The API server and the kubelet each check the other's certificate for this.
	m.Kubectl(t, "logs", pod.Name)
	// A new pod needs the client certificates of the controller manager, the scheduler and the kubelet.
	m.Kubectl(t, "create", "deployment", "late", "--image", payload.ToolboxImage)
	m.Kubectl(t, "rollout", "status", "deployment/late", "--timeout", h.Patience.String())
}

func TestCertificatesRenewThemselves(t *testing.T) {
	const life = 8 * time.Minute
	m := h.Deploy(t, h.Bundle("ha"), "--overlay", lifetime(t, life.String()))
	quiet(t, m)
	first, up := expiries(t, m, nodes...), slices.Concat(masters, workers[:1])
	earliest, latest := first["master/0:6443"], first["worker/1:10250"]
	for _, expiry := range first {
		if expiry.After(latest) {
			latest = expiry
		}
	}
	m.Run(t, "machine", "stop", "worker/1")
	pod := m.Pod(t, "steady", "worker-0")
	before := m.Snapshot(t, up...)

	time.Sleep(time.Until(earliest.Add(-life/3 - 30*time.Second)))
	w, watched := m.StartWriter(t, 200*time.Millisecond), watchMasters(t, m)
	before.Untouched(t, m)
	time.Sleep(time.Until(latest.Add(5 * time.Second)))
	period := w.Lap(t)
	t.Log(period)
	_, most := watched()
	h.Equal(t, "masters that were not ready at once", most, 1)
	if period.Gap > 10*time.Second {
		t.Error("writes stopped")
	}
	allRenewed(t, first, expiries(t, m, up...))
	h.Equal(t, "renewals with no turn", strings.Count(m.Run(t, "debug-log", "-n", "5000", "--include", "master/0", "--include", "master/1", "--include", "master/2"), "with no turn"), 0)
	_, restarted := m.Snapshot(t, "worker/0")["worker/0"].Since(before["worker/0"])
	h.Equal(t, "restarts on the worker", fmt.Sprint(slices.DeleteFunc(restarted, func(name string) bool { return name == "coredns" })), "[kubelet]")
	// The API server and the kubelet each check the other's certificate for this.
	m.Kubectl(t, "logs", pod.Name)

	m.Run(t, "machine", "start", "worker/1")
	m.Settle(t)
	allRenewed(t, first, expiries(t, m, "worker/1"))
	m.Kubectl(t, "logs", m.Pod(t, "late", "worker-1").Name)
}

func TestAClusterThatWasOffPastExpiryRenews(t *testing.T) {
	m := h.Deploy(t, h.Bundle("single"), "--overlay", lifetime(t, "4m"))
	first := expiries(t, m, "master/0")
	m.Run(t, "machine", "stop", "--all")
	sleepPast(first)

	m.Run(t, "machine", "start", "--all")
	m.Settle(t)
	allRenewed(t, first, expiries(t, m, "master/0"))
	m.Kubectl(t, "logs", m.Pod(t, "awake", "master-0").Name)
}

// sleepPast returns once all the certificates have expired.
func sleepPast(expiries map[string]time.Time) {
	time.Sleep(time.Until(slices.MaxFunc(slices.Collect(maps.Values(expiries)), time.Time.Compare)) + time.Second)
}
