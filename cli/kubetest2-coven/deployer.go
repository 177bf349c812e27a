package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"time"

	"coven/shared/host"
)

const (
	dumpTimeout = 10 * time.Minute
	downTimeout = 30 * time.Minute
)

type deployer struct {
	options
	covenPath, testerPath string
	report                *report
	// made is set if this call may have created the model.
	made bool
}

// newDeployer finds the programs first, so that a missing one costs no cluster.
func newDeployer(o options) (d *deployer, err error) {
	d = &deployer{options: o}
	if d.covenPath, err = findProgram("coven"); err != nil {
		return nil, err
	}
	if o.tester != "" {
		if d.testerPath, err = findProgram("kubetest2-tester-" + o.tester); err != nil {
			return nil, err
		}
	}
	if err := errors.Join(os.MkdirAll(o.artifacts, 0o755), os.MkdirAll(o.runDir, 0o755)); err != nil {
		return nil, fmt.Errorf("cannot make the run's folders: %w", err)
	}
	d.report, err = openReport(o)
	return d, err
}

func (d *deployer) run(ctx context.Context) (err error) {
	say("run %s, model %s, artifacts in %s", d.runID, d.model, d.artifacts)
	if d.build {
		if err := d.report.step(ctx, "Build", d.buildPayload); err != nil {
			return err
		}
	}
	if d.up {
		err = d.report.step(ctx, "Up", d.deploy)
	}
	if d.tester != "" && err == nil {
		if d.skipTestReport {
			err = d.test(ctx)
		} else {
			err = d.report.step(ctx, "Test", d.test)
		}
	}
	// Nothing below is cut short by the interrupt that may have ended the above.
	after := context.WithoutCancel(ctx)
	if err != nil || d.tester != "" || d.down {
		if dumpErr := d.dump(after); dumpErr != nil {
			err = errors.Join(err, d.report.step(after, "DumpClusterLogs", func(context.Context) error { return dumpErr }))
		}
	}
	if d.down || d.made && ctx.Err() != nil {
		err = errors.Join(err, d.report.step(after, "Down", d.destroy))
	}
	return err
}

func (d *deployer) deploy(ctx context.Context) error {
	bundle := d.bundle
	if bundle == "" {
		// The run's folder may be published, and a job's flags may hold secrets.
		private, err := os.MkdirTemp("", "kubetest2-coven-")
		if err != nil {
			return err
		}
		defer func() { _ = os.RemoveAll(private) }()
		bundle = filepath.Join(private, "kube-up.yaml")
		translate := d.command(ctx, "import-kube-up", "-o", bundle)
		translate.Env = append(translate.Env, d.env...)
		if err := finish(translate); err != nil {
			return err
		}
	}
	payload, err := d.choosePayload(ctx)
	if err != nil {
		return err
	}
	existed, err := d.modelExists(ctx)
	if err != nil {
		return err
	}
	d.made = !existed
	return finish(d.command(ctx, "deploy", "-m", d.model, "--provider", d.provider, "--payload", payload, "--no-prompt", "--", bundle))
}

func (d *deployer) modelExists(ctx context.Context) (bool, error) {
	out, err := d.output(ctx, "models", "--format", "json")
	if err != nil {
		return false, err
	}
	type model struct {
		Name string `json:"name"`
	}
	var list struct {
		Models []model `json:"models"`
	}
	if err := json.Unmarshal([]byte(out), &list); err != nil {
		return false, fmt.Errorf("cannot read the list of models: %w", err)
	}
	return slices.Contains(list.Models, model{d.model}), nil
}

// dump collects the cluster's logs. A further interrupt ends it, so that the teardown starts at once.
func (d *deployer) dump(ctx context.Context) error {
	ctx, stop := signal.NotifyContext(ctx, interrupts...)
	defer stop()
	ctx, cancel := context.WithTimeout(ctx, dumpTimeout)
	defer cancel()
	if exists, err := d.modelExists(ctx); err != nil || !exists {
		return err
	}
	dir := filepath.Join(d.artifacts, "cluster-logs")
	for n := 2; host.Exists(dir); n++ {
		dir = filepath.Join(d.artifacts, fmt.Sprint("cluster-logs-", n))
	}
	return finish(d.command(ctx, "dump", "-m", d.model, "-o", dir, "--workload-logs"))
}

func (d *deployer) destroy(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, downTimeout)
	defer cancel()
	// If the list cannot be had, the model may still be there.
	if exists, err := d.modelExists(ctx); err == nil && !exists {
		say("there is no model %s to destroy", d.model)
		return nil
	}
	// A signal to the whole process group ends coven too, and then it gets another try.
	heard, stop := signal.NotifyContext(context.WithoutCancel(ctx), interrupts...)
	defer stop()
	destroy := func() error { return finish(d.command(ctx, "destroy-model", "--no-prompt", "--", d.model)) }
	err := destroy()
	if err != nil && heard.Err() != nil {
		err = destroy()
	}
	return err
}
