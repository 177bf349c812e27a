// Package upstream runs Kubernetes' own end-to-end tests.
package upstream

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"syscall"
	"time"

	"sigs.k8s.io/yaml"

	"coven/shared/catalog"
	"coven/shared/host"
	"coven/shared/payload"
)

// The files in a run's folder.
const (
	LogFile   = "e2e.log"
	JUnitFile = "junit_01.xml"
)

const (
	// stopTimeout is how long the tests get to clean up and report, once they are told to stop.
	stopTimeout = 2 * time.Minute
	// maxProcesses is the default of the Kubernetes e2e charm.
	maxProcesses = 25
	processBytes = 400 << 20
)

// Run is one run of the tests that the action's parameters select.
type Run struct {
	Suite      *payload.Payload
	Args       catalog.Args
	Kubeconfig string
	// DNSDomain is empty for upstream's default.
	DNSDomain string
	// Nodes is the result of CountNodes. With zero, the suite counts them itself.
	Nodes int
	// Drivers is the result of FindDrivers, for the storage suite.
	Drivers []Driver
	// StandIns is the prefix of the images to use in place of the official ones, if any.
	StandIns string
	// Dir takes the log and the reports. Scratch is the tests' home, which may get secrets.
	Dir, Scratch string
	// Progress is called after each test, never concurrently.
	Progress func(Progress)
}

// Do runs the tests. Its error is nil only if some ran, all of them passed, and the run came to its end.
func (r Run) Do(ctx context.Context) (Report, error) {
	log, err := os.OpenFile(filepath.Join(r.Dir, LogFile), os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return Report{}, err
	}
	defer log.Close()
	env, err := r.environment()
	if err := errors.Join(err, r.writeDrivers()); err != nil {
		return Report{}, err
	}

	limit := r.Args.Seconds(catalog.ParamTimeout)
	ctx, cancel := context.WithTimeoutCause(ctx, limit, fmt.Errorf("the run timed out after %s; narrow it, or raise %s", limit, catalog.ParamTimeout))
	defer cancel()
	cmd := exec.CommandContext(ctx, r.Suite.Path(payload.SuiteRunner), r.arguments()...)
	output := io.MultiWriter(log, &progressParser{report: r.Progress})
	cmd.Dir, cmd.Env, cmd.Stdout, cmd.Stderr = r.Scratch, env, output, output
	exit := runGroup(cmd)

	report, unread := readReport(filepath.Join(r.Dir, JUnitFile), log.Name())
	switch cause := context.Cause(ctx); {
	case errors.Is(cause, context.Canceled):
		return report, errors.New("the run was cancelled")
	case cause != nil:
		return report, cause
	case unread != nil:
		return report, fmt.Errorf("the run ended with no report (%w): %s", errors.Join(exit, unread), startupError(log.Name()))
	}
	return report, report.verdict(exit)
}

// runGroup runs cmd in a process group. Cancelling sends SIGINT to the whole group, as Ginkgo expects, and any
// process that is left at the end is killed.
func runGroup(cmd *exec.Cmd) error {
	cmd.SysProcAttr, cmd.WaitDelay = &syscall.SysProcAttr{Setpgid: true}, stopTimeout
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGINT) }
	err := cmd.Run()
	if cmd.Process != nil {
		// After an orderly end there is no such group.
		_ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL)
	}
	return err
}

func (r Run) arguments() []string {
	// Ginkgo would otherwise stop after an hour.
	limit := r.Args.Seconds(catalog.ParamTimeout) + stopTimeout
	args := []string{"-v", "--no-color", "--silence-skips", "--timeout=" + limit.String(), "--procs=" + strconv.Itoa(r.Processes())}
	focus := r.Args[catalog.ParamFocus]
	switch {
	case r.Args.Suite() == catalog.Storage:
		args = append(args, "--focus-file="+storageTestsFile)
	case r.Args.Suite() != catalog.Conformance:
	case focus == "":
		focus = `\[Conformance\]`
	default:
		args = append(args, "--label-filter=Conformance")
	}
	for _, filter := range [][2]string{{"--focus=", focus}, {"--skip=", r.Args[catalog.ParamSkip]}} {
		if filter[1] != "" {
			args = append(args, filter[0]+filter[1])
		}
	}
	args = append(args, r.Suite.Path(payload.SuiteProgram), "--",
		"--provider=skeleton", "--kubeconfig="+r.Kubeconfig, "--kubectl-path="+r.Suite.Path(payload.Kubectl),
		"--report-dir="+r.Dir, "--disable-log-dump")
	if r.DNSDomain != "" {
		args = append(args, "--dns-domain="+r.DNSDomain)
	}
	for _, d := range r.Drivers {
		args = append(args, "--storage.testdriver="+r.driverFile(d))
	}
	if r.Nodes > 0 {
		args = append(args, "--num-nodes="+strconv.Itoa(r.Nodes))
	}
	return append(args, r.Args.Words(catalog.ParamExtra)...)
}

// Processes is how many tests run at once. A test mostly waits, so several share a core.
func (r Run) Processes() int {
	if n := r.Args.Number(catalog.ParamParallelism); n > 0 {
		return n
	}
	n := min(maxProcesses, 5*runtime.GOMAXPROCS(0))
	var info syscall.Sysinfo_t
	if syscall.Sysinfo(&info) == nil {
		n = min(n, int(info.Totalram*uint64(info.Unit)/processBytes))
	}
	return max(n, 1)
}

// environment keeps the caller's, which a kubeconfig's credential plug-in may need.
func (r Run) environment() ([]string, error) {
	env := append(os.Environ(),
		"PATH="+filepath.Dir(r.Suite.Path(payload.Kubectl))+":"+os.Getenv("PATH"), "TMPDIR="+r.Scratch, "KUBECACHEDIR="+r.Scratch, "KUBECONFIG="+r.Kubeconfig)
	if os.Getenv("HOME") == "" {
		env = append(env, "HOME="+r.Scratch)
	}
	if r.StandIns == "" {
		return env, nil
	}
	list, err := yaml.Marshal(struct {
		Tests      string `json:"promoterE2eRegistry"`
		Etcd       string `json:"gcEtcdRegistry"`
		Kubernetes string `json:"gcRegistry"`
	}{r.StandIns, r.StandIns, r.StandIns})
	file := host.Public(filepath.Join(r.Scratch, "registries.yaml"), list)
	return append(env, "KUBE_TEST_REPO_LIST="+file.Path), errors.Join(err, file.Write())
}

// SmallestImage names the suite's official pause image.
func SmallestImage(ctx context.Context, suite *payload.Payload) (string, error) {
	images, err := host.Output(host.Command(ctx, suite.Path(payload.SuiteProgram), "--list-images"))
	for image := range strings.FieldsSeq(images) {
		if strings.Contains(image, "/pause:") {
			return image, nil
		}
	}
	return "", errors.Join(errors.New("the suite lists no pause image"), err)
}
