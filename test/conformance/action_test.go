//go:build cluster

package conformance

import (
	"encoding/json"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/tarball"

	"coven/shared/payload"
	h "coven/test/harness"
)

const (
	// handful uses most of the stand-ins, and a pull with the policy Always.
	handful = "focus=should provide DNS for the cluster|ImageVolume should succeed with pod and pull policy of Always|" +
		"should not allow privilege escalation when false|names with various prefixes|" +
		"should proxy through a service and a pod|should not write to root filesystem"
	// quick needs kubectl and no image.
	quick = "focus=should check if v1 is in available api versions"
	// slow waits for five minutes, and loads nothing.
	slow = "focus=should not schedule jobs when suspended"
)

func TestUpstreamTestsAsAnAction(t *testing.T) {
	suite(t)
	m := h.Deploy(t, h.Bundle("single"))
	h.Step(t, "pass on stand-ins", m, passesOnStandIns)
	h.Step(t, "fail for each cause", m, fails)
	h.Step(t, "run in the background", m, runsInTheBackground)
	h.Step(t, "test a stranger's cluster", m, testsFromAKubeconfig)
	h.Step(t, "prefer the official images", m, prefersOfficialImages)
}

func relays(t *testing.T, m *h.Model) error {
	return h.Is("relays are left", strings.Contains(m.Kubectl(t, "get", "daemonsets", "-A"), "stand-ins"), false)
}

func passesOnStandIns(t *testing.T, m *h.Model) {
	dir := t.TempDir()
	done := act(t, m, 0, "suite=conformance", handful, "parallelism=3", "--output", dir)
	h.Equal(t, "the tests", done.Results.counts(), "7 passed, 0 failed, 0 skipped")
	h.Equal(t, "the images", done.Results.Images, "stand-in")
	h.Contains(t, strings.Join(done.Log, "\n"), "the official images are out of reach", "1/7 passed: [sig-", "7/7 passed: [sig-")
	h.Equal(t, "the folder of the files", filepath.Dir(filepath.Dir(done.Results.Log)), dir)
	h.Contains(t, read(t, done.Results.Log), "7 Passed | 0 Failed")
	h.Contains(t, read(t, done.Results.JUnit), "should provide DNS for the cluster")
	m.AwaitMessage(t, "e2e/0", "active", "last run: conformance succeeded (7 passed)")
	h.Must(t, relays(t, m))
}

func fails(t *testing.T, m *h.Model) {
	const official = "images=official"
	broken := act(t, m, 1, quick, official, "parallelism=1", "extra=--kubectl-path '/bin/false'")
	h.Equal(t, "the tests", broken.Results.counts(), "0 passed, 1 failed, 0 skipped")
	h.Contains(t, broken.Results.FailedTests, "[sig-cli] Kubectl client Kubectl api-versions should check if v1")
	h.Contains(t, strings.Join(broken.Log, "\n"), "1/1 FAILED: [sig-cli]")
	h.Contains(t, read(t, broken.Results.JUnit), "<failure")
	m.AwaitMessage(t, "e2e/0", "last run: upstream FAILED (1 failed, 0 passed)")

	h.Contains(t, act(t, m, 1, "focus=no test has this name; $(reboot)", official, "parallelism=1").Message, "no test matched")
	h.Contains(t, act(t, m, 1, quick, official, "parallelism=1", "extra=--no-such-flag").Message, "not defined: -no-such-flag")
	h.Contains(t, act(t, m, 1, quick, official, "parallelism=1", "extra=--ginkgo.dry-run").Message, "dry run")
	late := act(t, m, 1, slow, official, "parallelism=1", "timeout=10")
	h.Contains(t, late.Message, "timed out after 10s")
	h.Contains(t, read(t, late.Results.Log), "Interrupted")
	h.Contains(t, m.Fail(t, 2, "run", "e2e/0", "test", "focus=[Conformance"), "focus is not valid")
	h.Contains(t, m.Fail(t, 2, "run", "e2e/0", "test", "skip=DNS"), "suite=conformance")
}

func runsInTheBackground(t *testing.T, m *h.Model) {
	show := func(id string) (shown task) {
		r := m.Try(nil, "show-task", id, "--format", "json")
		if err := json.Unmarshal([]byte(r.Stdout), &shown); err != nil {
			t.Fatalf("%v in:\n%s", err, r.Output())
		}
		return shown
	}
	cronJobs := func(want bool) {
		h.Eventually(t, func() error { return h.Is("a CronJob is there", m.Kubectl(t, "get", "cronjobs", "-A") != "", want) })
	}
	start := func() string {
		cronJobs(false)
		id := act(t, m, 0, slow, "images=stand-in", "parallelism=2", "--background").ID
		cronJobs(true)
		h.Equal(t, "the task", show(id).Status, "running")
		return id
	}
	gone := func() error { return m.TrySh("e2e/0", "! pidof e2e.test ginkgo").Err() }

	id := start()
	m.AwaitMessage(t, "e2e/0", "Testing")
	h.Contains(t, m.Run(t, "cancel-task", id), "aborted")
	h.Contains(t, show(id).Message, "cancelled")
	h.Contains(t, read(t, show(id).Results.JUnit), "interrupted")
	h.Must(t, gone())
	h.Must(t, relays(t, m))

	var printed strings.Builder
	cronJobs(false)
	attended := m.Command(t.Context(), "run", "e2e/0", "test", slow, "images=official", "parallelism=1")
	attended.Stdout = &printed
	h.Must(t, attended.Start())
	cronJobs(true)
	h.Must(t, attended.Process.Signal(os.Interrupt))
	h.Contains(t, fmt.Sprint(attended.Wait(), printed.String()), "exit status 1", "local-junit")

	// start waits for the tests of the run before to have cleaned up.
	id = start()
	m.Sh(t, "e2e/0", "systemctl restart coven-e2e")
	m.AwaitMessage(t, "e2e/0", "active")
	h.Contains(t, show(id).Message, "cancelled")

	id = start()
	m.Sh(t, "e2e/0", "systemctl kill -s KILL --kill-whom=main coven-e2e")
	m.AwaitMessage(t, "e2e/0", "last run: upstream FAILED (cut short)")
	h.Contains(t, m.Fail(t, 1, "show-task", id), "cut short")
	h.Must(t, gone())
	h.Eventually(t, func() error { return relays(t, m) })

	act(t, m, 0, quick, "images=official", "parallelism=1", "--background")
	h.Contains(t, m.Run(t, "show-task", "e2e/0", "--watch"), `passed: "1"`, "local-junit")
}

// The program knows no more of the cluster than of any other.
func testsFromAKubeconfig(t *testing.T, m *h.Model) {
	kubeconfig, dir := h.File(t, "a kubeconfig", m.Run(t, "kubeconfig")), t.TempDir()
	run := func(from string) (string, error) {
		out, err := exec.CommandContext(t.Context(), filepath.Join(h.Top, "bin", "e2e-agent"), "test", "--payload", from, "-o", dir,
			"kubeconfig="+kubeconfig, quick, "parallelism=1").CombinedOutput()
		return string(out), err
	}
	out, err := run(suite(t).Dir)
	h.Contains(t, out, `passed: "1"`, "junit: "+dir)
	h.Must(t, err)
	out, err = run(h.Payload.Dir)
	h.Contains(t, fmt.Sprint(out, err), "--with e2e", "exit status 1")

	h.Contains(t, act(t, m, 1, quick, "kubeconfig=/root/none").Message, "cannot use the kubeconfig")
	h.Equal(t, "the tests", act(t, m, 0, quick, "parallelism=1", "kubeconfig=/etc/kubernetes/admin.conf").Results.Passed, "1")
}

// A mirror with an image under the official name stands in for the registry.
func prefersOfficialImages(t *testing.T, m *h.Model) {
	listed, err := exec.CommandContext(t.Context(), suite(t).Path(payload.SuiteProgram), "--list-images").Output()
	h.Must(t, err)
	var pause name.Tag
	for image := range strings.FieldsSeq(string(listed)) {
		if strings.Contains(image, "/pause:") {
			pause, err = name.NewTag(image)
			h.Must(t, err)
		}
	}
	images := registry.New(registry.Logger(log.New(io.Discard, "", 0)))
	own := httptest.NewServer(images)
	defer own.Close()
	image, err := tarball.ImageFromPath(h.Payload.Path("images/pause.tar"), nil)
	h.Must(t, err)
	copied, err := name.NewTag(own.Listener.Addr().String() + "/pause:" + pause.TagStr())
	h.Must(t, err)
	h.Must(t, remote.Write(copied, image))

	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", net.JoinHostPort(m.Gateway(t), "0"))
	h.Must(t, err)
	mirror := &httptest.Server{Listener: listener, Config: &http.Server{Handler: images, ReadHeaderTimeout: time.Minute}}
	mirror.Start()
	defer mirror.Close()
	m.Run(t, "config", "master", "custom_registries=@"+h.File(t, "registries", fmt.Sprintf(`[{"host": %q, "url": %q}]`, pause.RegistryStr(), mirror.URL)))

	done := act(t, m, 0, quick, "parallelism=1")
	h.Equal(t, "the images", done.Results.Images, "official")
	h.Contains(t, m.Sh(t, "master/0", "ctr --namespace k8s.io images list --quiet"), pause.String())
}
