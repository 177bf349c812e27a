//go:build cluster

package conformance

import (
	"encoding/json"
	"fmt"
	"os/exec"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"coven/shared/payload"
	h "coven/test/harness"
)

func deployDualStack(t *testing.T) *h.Model {
	suite(t)
	return h.Deploy(t, h.Bundle("core"), "--overlay", h.Bundle("dual-stack"), h.OnlyAddons(t))
}

func TestAllNetworkPolicyTests(t *testing.T) {
	suite(t)
	passesAll(t, h.Deploy(t, h.Bundle("core"), h.OnlyAddons(t)), "Netpol")
}

func TestAllDualStackTests(t *testing.T) { passesAll(t, deployDualStack(t), "IPv6DualStack") }

// TestAFewNetworkTests shares one cluster among the tests that CI has time for.
func TestAFewNetworkTests(t *testing.T) {
	m := deployDualStack(t)
	h.Step(t, "built-in", m, func(t *testing.T, m *h.Model) {
		log := strings.Join(act(t, m, 0).Log, "\n")
		t.Log(log)
		h.Contains(t, log, "network-policy: passed", "dual-stack: passed")
	})
	h.Step(t, "upstream", m, func(t *testing.T, m *h.Model) {
		few := []string{
			"Netpol.* should allow ingress access from namespace on one named port",
			"Netpol.* should enforce except clause while egress",
			"Netpol.* using UDP should enforce policy based on Ports",
			"IPv6DualStack.* should function for pod-Service: udp",
			"IPv6DualStack.* should function for node-Service: http",
		}
		passed := passesAll(t, m, strings.Join(few, "|"), "images=stand-in", fmt.Sprint("parallelism=", len(few)))
		h.Equal(t, "the number of tests", passed, len(few))
	})
}

// needsSCTP matches the tests that open SCTP sockets. Those that only name SCTP in a policy run anywhere.
const needsSCTP = "SCTPConnectivity"

// kernelHasSCTP asks the host's kernel, which local machines share.
func kernelHasSCTP() bool {
	socket, err := syscall.Socket(syscall.AF_INET, syscall.SOCK_STREAM, syscall.IPPROTO_SCTP)
	return err == nil && syscall.Close(socket) == nil
}

// passesAll wants each test that the suite lists for focus to pass, unless the kernel cannot run it. It returns their number.
func passesAll(t *testing.T, m *h.Model, focus string, params ...string) (want int) {
	t.Helper()
	listed, err := exec.CommandContext(t.Context(), suite(t).Path(payload.SuiteProgram), "--list-tests").Output()
	h.Must(t, err)
	hasSCTP, matches := kernelHasSCTP(), regexp.MustCompile(focus).MatchString
	for test := range strings.Lines(string(listed)) {
		switch {
		case !matches(test):
		case !hasSCTP && strings.Contains(test, needsSCTP):
			t.Logf("this kernel has no SCTP, so it cannot run %s", strings.TrimSpace(test))
		default:
			want++
		}
	}
	if !hasSCTP {
		params = append(params, "skip="+needsSCTP)
	}
	// One dual-stack test sleeps for ten hours before it fails.
	r := m.Try(nil, append([]string{"run", "e2e/0", "test", "--format", "json", "focus=" + focus, "timeout=1200"}, params...)...)
	var tasks map[string]task
	if err := json.Unmarshal([]byte(r.Stdout), &tasks); err != nil {
		t.Fatalf("%v in:\n%s", err, r.Output())
	}
	done := tasks["e2e/0"]
	t.Log(strings.Join(done.Log, "\n"))
	if r.Code != 0 && done.Results.Log != "" {
		t.Log(read(t, done.Results.Log))
	}
	h.Equal(t, "the tests", done.Results.counts(), fmt.Sprintf("%d passed, 0 failed, 0 skipped", want))
	h.Must(t, r.Err())
	return want
}
