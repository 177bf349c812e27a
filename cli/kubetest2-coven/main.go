// Command kubetest2-coven is a deployer with kubetest2's command line. It builds,
// deploys, tests and destroys a cluster by running the coven command.
package main

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"

	"github.com/spf13/pflag"

	"coven/shared/payload/build"
)

// The exit statuses, besides 0.
const (
	exitFailed = 1
	exitUsage  = 2
)

var interrupts = []os.Signal{os.Interrupt, syscall.SIGTERM, syscall.SIGHUP}

func main() { os.Exit(execute(os.Args[1:])) }

func execute(args []string) int {
	o, err := parse(args)
	if errors.Is(err, pflag.ErrHelp) {
		return 0
	}
	if err != nil {
		say("ERROR %v\nSee \"kubetest2-coven --help\".", err)
		return exitUsage
	}
	// The teardown must outlive a reader of the output that the same interrupt ends.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	ctx, stop := signal.NotifyContext(context.Background(), interrupts...)
	defer stop()
	d, err := newDeployer(o)
	if err == nil {
		err = d.run(ctx)
	}
	if err != nil {
		say("ERROR %v", err)
		return exitFailed
	}
	return 0
}

func say(format string, args ...any) {
	fmt.Fprintf(os.Stderr, "kubetest2-coven: "+format+"\n", args...)
}

// projectVariable is how a provider learns of the cloud project.
const projectVariable = "COVEN_PROVIDER_PROJECT"

type options struct {
	build, up, down, skipTestReport bool
	tester                          string
	testerArgs                      []string
	runID, model                    string
	// artifacts and runDir are absolute, and runDir is this run's own.
	artifacts, runDir         string
	repoRoot, payload, bundle string
	sourceVersion             string
	with, env                 []string
	provider, project         string
}

const usage = `Build Kubernetes, deploy it with Coven, test it and destroy it, as kubetest2 does.

Usage:
  kubetest2-coven [--build] [--up] [--test=NAME] [--down] [FLAG]... [-- TESTER-ARGS]

Flags:
`

func parse(args []string) (o options, err error) {
	f := pflag.NewFlagSet("kubetest2-coven", pflag.ContinueOnError)
	f.SortFlags = false
	f.Usage = func() { fmt.Print(usage, f.FlagUsages()) }
	f.BoolVar(&o.build, "build", false, "build a payload from the tree at --repo-root")
	f.BoolVar(&o.up, "up", false, "deploy the cluster")
	f.StringVar(&o.tester, "test", "", "run the program kubetest2-tester-`NAME`")
	f.BoolVar(&o.down, "down", false, "destroy the cluster, also after a failure")
	f.StringVar(&o.runID, "run-id", os.Getenv("PROW_JOB_ID"), "the `ID` that several calls of one run share (default $PROW_JOB_ID, or a new one)")
	f.StringVar(&o.artifacts, "artifacts", cmp.Or(os.Getenv("ARTIFACTS"), "_artifacts"), "the `FOLDER` for results and logs; $ARTIFACTS sets it too")
	f.StringVar(&o.runDir, "rundir", cmp.Or(os.Getenv("KUBETEST2_RUN_DIR"), "_rundir"), "the `FOLDER` that holds each run's programs; $KUBETEST2_RUN_DIR sets it too")
	inArtifacts := f.Bool("rundir-in-artifacts", false, "put that folder inside the artifacts")
	f.BoolVar(&o.skipTestReport, "skip-test-junit-report", false, "leave the Test step out of junit_runner.xml")
	f.StringVar(&o.repoRoot, "repo-root", ".", "the `FOLDER` of the Kubernetes tree to build")
	f.StringVar(&o.sourceVersion, "source-version", "", "the tree's `VERSION`, in place of what its git tags say")
	f.StringVar(&o.payload, "payload", "", "a payload's `FOLDER` or file, in place of --build")
	f.StringSliceVar(&o.with, "with", nil, "an optional `PART` of the payload, such as "+build.OptionalParts()[0])
	f.StringVar(&o.bundle, "bundle", "", "the bundle `FILE` to deploy, in place of the translated kube-up environment")
	f.StringArrayVar(&o.env, "env", nil, "a kube-up variable, as `KEY=VALUE`; may be repeated")
	f.StringVar(&o.provider, "provider", "local", "the `NAME` of what makes the machines")
	f.StringVar(&o.project, "project", "", "the `NAME` of the job's cloud project (default $PROJECT, $GCP_PROJECT or $CLOUDSDK_CORE_PROJECT)")
	f.StringVar(&o.model, "model", "", "the model's `NAME` (default kubetest2-ID, or kubetest2 if no ID is given)")
	f.IntP("v", "v", 0, "has no effect; jobs pass it to every deployer")
	if len(args) == 0 {
		args = []string{"--help"}
	}
	if i := slices.Index(args, "--"); i >= 0 {
		args, o.testerArgs = args[:i], args[i+1:]
	}
	if err := f.Parse(args); err != nil {
		return o, err
	}
	if f.NArg() > 0 {
		return o, fmt.Errorf("unexpected argument %q; put the tester's arguments after --", f.Arg(0))
	}
	if err := o.check(); err != nil {
		return o, err
	}
	o.project = cmp.Or(o.project, os.Getenv(projectVariable), os.Getenv("PROJECT"), os.Getenv("GCP_PROJECT"), os.Getenv("CLOUDSDK_CORE_PROJECT"))
	o.model = cmp.Or(o.model, modelOf(o.runID))
	if o.runID == "" && o.build && !o.up {
		say("no later call will find this build; give each call the same --run-id")
	}
	o.runID = cmp.Or(o.runID, strings.ToLower(rand.Text()))
	if *inArtifacts {
		o.runDir = filepath.Join(o.artifacts, o.runDir)
	}
	if o.artifacts, err = filepath.Abs(o.artifacts); err != nil {
		return o, err
	}
	o.runDir, err = filepath.Abs(filepath.Join(o.runDir, o.runID))
	return o, err
}

func (o options) check() error {
	switch {
	case !o.build && !o.up && !o.down && o.tester == "":
		return errors.New("there is nothing to do; give --build, --up, --test=NAME or --down")
	case o.payload != "" && (o.build || len(o.with) > 0):
		return errors.New("--payload names one that is built already; give it, or --build and --with")
	case o.bundle != "" && len(o.env) > 0:
		return errors.New("--env has no effect on a bundle; give one of --env and --bundle")
	case strings.Contains(o.runID, "/") || o.runID == "." || o.runID == "..":
		return fmt.Errorf("run ID %q cannot name a folder; use letters, digits and '-'", o.runID)
	case strings.Contains(o.tester, "/"):
		return fmt.Errorf("--test takes a name, and %q is a path; put kubetest2-tester-NAME on PATH", o.tester)
	case slices.ContainsFunc(o.env, func(entry string) bool { return strings.Index(entry, "=") < 1 }):
		return errors.New("an --env is not KEY=VALUE; write the like of --env NUM_NODES=2")
	}
	return nil
}

var plainID = regexp.MustCompile(`^[a-z0-9][a-z0-9-]{0,39}$`)

// modelOf gives calls with no run ID one model, so that a --down finds their --up.
func modelOf(runID string) string {
	switch {
	case runID == "":
		return "kubetest2"
	case plainID.MatchString(runID):
		return "kubetest2-" + runID
	}
	sum := sha256.Sum256([]byte(runID))
	return fmt.Sprintf("kubetest2-%x", sum[:8])
}
