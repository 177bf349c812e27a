package main

import (
	"encoding/json"
	"encoding/xml"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"
)

const asDeployer = "TEST_AS_DEPLOYER"

func TestMain(m *testing.M) {
	if os.Getenv(asDeployer) != "" {
		main()
	}
	m.Run()
}

// misbehave fails or hangs at the calls that FAIL and HANG name.
const misbehave = `
if [ "$call" = "$HANG" ]; then
	if [ "$call" = tester ]; then (trap 'touch suite-ended; exit' TERM; sleep 20 & touch hung; wait) & wait; fi
	touch hung; exec sleep 20
fi
if [ "$call" = "$FAIL" ]; then printf 'no <luck> \033\n' >&2; exit 1; fi
`

const fakeCoven = `#!/bin/sh
call=$1
echo "$* project=$COVEN_PROVIDER_PROJECT nodes=$NUM_NODES" >>lines
echo "$COVEN_MODEL" >>chosen
case "$1 $2" in
"models "*) if [ -e model ]; then echo "{\"models\":[{\"name\":\"$(cat model)\"}]}"; else echo '{"models":[]}'; fi; exit ;;
"payload show") echo '{"kubernetes":"v1.2.3"}'; exit ;;
"deploy "*) echo "$3" >model ;;
esac
echo "$call" >>calls
` + misbehave + `
case $1 in
payload) p=$PWD/default; [ "$3" = --source ] && p=$PWD/built
	mkdir -p "$p/bin"; for f in e2e.test ginkgo kubectl; do echo "$p" >"$p/bin/$f"; done; echo "$p" ;;
kubeconfig) echo "key of $3" ;;
dump) mkdir "$5" ;;
destroy-model) [ "$4" = "$(cat model)" ] && rm model ;;
esac
`

const fakeTester = `#!/bin/sh
call=tester
echo "$call" >>calls
printf '%s\n' "$@" "$(cat "$KUBECONFIG")" "$ARTIFACTS" "$KUBETEST2_RUN_ID" "$KUBETEST2_RUN_DIR" "$(command -v ginkgo)" >seen
echo "$KUBECONFIG" >kubeconfig-path
echo "$COVEN_MODEL" >>chosen
` + misbehave

// job is a folder with a fake coven and a fake tester.
type job struct {
	*testing.T
	dir string
}

func newJob(t *testing.T) job {
	j := job{t, t.TempDir()}
	for name, script := range map[string]string{"coven": fakeCoven, "kubetest2-tester-fake": fakeTester} {
		j.must(os.WriteFile(filepath.Join(j.dir, name), []byte(script), 0o700))
	}
	return j
}

func (j job) must(err error) {
	j.Helper()
	if err != nil {
		j.Fatal(err)
	}
}

func (j job) equal(what, got, want string) {
	j.Helper()
	if got != want {
		j.Errorf("%s: got %q, want %q", what, got, want)
	}
}

func (j job) read(name string) string {
	data, _ := os.ReadFile(filepath.Join(j.dir, name))
	return string(data)
}

func (j job) has(name string) bool {
	_, err := os.Stat(filepath.Join(j.dir, name))
	return err == nil
}

func (j job) holds(name string, parts ...string) {
	j.Helper()
	for _, part := range parts {
		if !strings.Contains(j.read(name), part) {
			j.Errorf("no %q in %s:\n%s", part, name, j.read(name))
		}
	}
}

func (j job) command(args string, env ...string) *exec.Cmd {
	self, err := os.Executable()
	j.must(err)
	cmd := exec.CommandContext(j.Context(), self, strings.Fields(args)...)
	cmd.Dir, cmd.Env = j.dir, append(env, asDeployer+"=1", "PATH="+j.dir+":/usr/bin:/bin")
	return cmd
}

func (j job) run(status int, args string, env ...string) string {
	j.Helper()
	cmd := j.command(args, env...)
	out, err := cmd.CombinedOutput()
	if cmd.ProcessState.ExitCode() != status {
		j.Fatalf("%s: got %v, want status %d\n%s", args, err, status, out)
	}
	return string(out)
}

func (j job) await(name string) {
	j.Helper()
	for began := time.Now(); !j.has(name); time.Sleep(10 * time.Millisecond) {
		if time.Since(began) > 15*time.Second {
			j.Fatalf("there is still no %s", name)
		}
	}
}

// did checks the calls of the fakes, and the cases in the JUnit file, where ! marks a failure.
func (j job) did(calls, cases string) {
	j.Helper()
	j.equal("calls", strings.Join(strings.Fields(j.read("calls")), " "), calls)
	var suite testSuite
	j.must(xml.Unmarshal([]byte(j.read("_artifacts/junit_runner.xml")), &suite))
	var got []string
	for _, c := range suite.Cases {
		if c.Failure != "" {
			c.Name += "!"
		}
		got = append(got, c.Name)
	}
	j.equal("cases", strings.Join(got, " "), cases)
	if suite.Tests != len(got) || suite.Failures != strings.Count(cases, "!") {
		j.Errorf("the counts are wrong in %+v", suite)
	}
}

const (
	everything = "--build --up --test=fake --down"
	allCalls   = "payload import-kube-up deploy kubeconfig tester dump destroy-model"
)

func TestWholeRun(t *testing.T) {
	j := newJob(t)
	j.run(0, everything+" -v 2 --repo-root /src --source-version v1.2.3 --with metrics-server --provider cloud --env NUM_NODES=2 -- --down -- x", "PROW_JOB_ID=j1", "GCP_PROJECT=leased")
	j.did(allCalls, "Build Up Test Down")
	j.holds("lines", "payload build --source /src --with e2e --with metrics-server --source-version v1.2.3 ", "kube-up.yaml project=leased nodes=2\n",
		"deploy -m kubetest2-j1 --provider cloud --payload "+j.dir+"/built ", "kube-up.yaml project=leased nodes=\n",
		"dump -m kubetest2-j1 -o "+j.dir+"/_artifacts/cluster-logs --workload-logs ", "destroy-model --no-prompt -- kubetest2-j1 project=leased")
	j.equal("the tester saw", j.read("seen"), strings.Join([]string{
		"--down", "--", "x", "key of kubetest2-j1", j.dir + "/_artifacts", "j1", j.dir + "/_rundir/j1", j.dir + "/_rundir/j1/ginkgo\n",
	}, "\n"))
	j.holds("_rundir/j1/e2e.test", "/built")
	var metadata map[string]string
	j.must(json.Unmarshal([]byte(j.read("_artifacts/metadata.json")), &metadata))
	j.equal("job-version", metadata["job-version"], "v1.2.3")
	if _, err := os.Stat(strings.TrimSpace(j.read("kubeconfig-path"))); err == nil {
		t.Error("the kubeconfig is still there")
	}
}

func TestFailures(t *testing.T) {
	for _, c := range []struct{ args, fail, calls, cases string }{
		{everything, "payload", "payload", "Build!"},
		{everything, "import-kube-up", "payload import-kube-up", "Build Up! Down"},
		{everything, "deploy", "payload import-kube-up deploy dump destroy-model", "Build Up! Down"},
		{everything, "tester", allCalls, "Build Up Test! Down"},
		{everything + " --skip-test-junit-report", "tester", allCalls, "Build Up Down"},
		{everything, "dump", allCalls, "Build Up Test DumpClusterLogs! Down"},
		{everything, "destroy-model", allCalls, "Build Up Test Down!"},
		{"--up --bundle b.yaml --payload p", "deploy", "deploy dump", "Up!"},
	} {
		t.Run(c.fail, func(t *testing.T) {
			j := newJob(t)
			j.run(exitFailed, c.args, "FAIL="+c.fail)
			j.did(c.calls, c.cases)
			if c.fail != "tester" {
				j.holds("_artifacts/junit_runner.xml", "no &lt;luck&gt;")
			}
		})
	}
}

func TestSignals(t *testing.T) {
	for name, c := range map[string]struct {
		signal                           syscall.Signal
		before, args, hang, calls, cases string
	}{
		"in Build":        {syscall.SIGTERM, "", everything, "payload", "payload", "Build!"},
		"in Up":           {syscall.SIGINT, "", everything, "deploy", "payload import-kube-up deploy dump destroy-model", "Build Up! Down"},
		"in Test":         {syscall.SIGTERM, "", everything, "tester", allCalls, "Build Up Test! Down"},
		"in the dump":     {syscall.SIGTERM, "", everything, "dump", allCalls, "Build Up Test DumpClusterLogs! Down"},
		"with no --down":  {syscall.SIGHUP, "", "--up --bundle b", "deploy", "payload deploy dump destroy-model", "Up! Down"},
		"an older model":  {syscall.SIGINT, "--up --bundle b", "--up --bundle b", "deploy", "payload deploy payload deploy dump", "Up!"},
		"killed outright": {syscall.SIGKILL, "", "--build", "payload", "payload", "Build!"},
	} {
		t.Run(name, func(t *testing.T) {
			j := newJob(t)
			if c.before != "" {
				j.run(0, c.before)
			}
			cmd := j.command(c.args, "HANG="+c.hang)
			// Nobody reads the output once the signal is sent, as when it ends a whole pipeline.
			output, err := cmd.StderrPipe()
			j.must(err)
			cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
			j.must(cmd.Start())
			j.await("hung")
			j.must(output.Close())
			target := cmd.Process.Pid
			if c.signal == syscall.SIGKILL {
				target = -target
			}
			j.must(syscall.Kill(target, c.signal))
			if cmd.Wait() == nil {
				t.Error("an interrupted run passed")
			}
			j.did(c.calls, c.cases)
			if c.hang == "tester" && !j.has("suite-ended") {
				t.Error("the tester's child got no signal")
			}
		})
	}
}

func TestSeparateCalls(t *testing.T) {
	j := newJob(t)
	for _, step := range []string{"--build", "--up", "--test=fake", "--down", "--down"} {
		j.run(0, step+" --run-id My_Run --rundir-in-artifacts --project mine", "PROJECT=other")
	}
	j.did("payload import-kube-up deploy kubeconfig tester dump dump destroy-model", "Build Up Test Down")
	j.holds("lines", "--payload "+j.dir+"/built ", "project=mine")
	j.holds("_artifacts/_rundir/My_Run/kubectl", "/built")
	if j.has("model") || !j.has("_artifacts/cluster-logs-2") {
		t.Error("the model is left, or the second dump is missing")
	}
}

func TestTheUsersOwnModelIsLeftAlone(t *testing.T) {
	j := newJob(t)
	j.run(0, everything, "COVEN_MODEL=prod")
	j.holds("lines", "deploy -m kubetest2 ", "destroy-model --no-prompt -- kubetest2 ")
	j.equal("other models in the environment", strings.ReplaceAll(j.read("chosen"), "kubetest2\n", ""), "")
}

func TestDownFindsAnUpWithNoRunID(t *testing.T) {
	j := newJob(t)
	j.run(0, "--up")
	j.holds("lines", "--payload "+j.dir+"/default ")
	j.run(0, "--down --run-id another")
	j.run(0, "--down")
	j.did("import-kube-up payload deploy dump destroy-model", "Down")
}

func TestUpAfterAFailedBuildDeploysNothing(t *testing.T) {
	j := newJob(t)
	j.run(0, "--build --run-id r")
	j.run(exitFailed, "--build --run-id r", "FAIL=payload")
	j.run(exitFailed, "--up --run-id r --bundle b")
	j.did("payload payload", "Build! Up!")
}

func TestMistakesCostNoCluster(t *testing.T) {
	j := newJob(t)
	for _, args := range []string{"--run-id r", "--up x", "--up --zone z", "--build --payload p", "--up --env A", "--up --env A=1 --bundle b", "--up --run-id ../x"} {
		j.run(exitUsage, args)
	}
	if out := j.run(exitFailed, "--up --test=absent"); !strings.Contains(out, "cannot find kubetest2-tester-absent") {
		t.Errorf("got %s", out)
	}
	j.equal("calls", j.read("lines"), "")
}
