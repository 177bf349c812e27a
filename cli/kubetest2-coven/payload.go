package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/google/renameio/v2"
)

// builtFile, in the run's folder, names the payload that --build made, for a later --up.
const builtFile = "built-payload"

func (d *deployer) buildPayload(ctx context.Context) error {
	record := filepath.Join(d.runDir, builtFile)
	// Should this build fail, a later --up must take neither an older one nor the default.
	if err := renameio.WriteFile(record, nil, 0o644); err != nil {
		return err
	}
	args := append([]string{"payload", "build", "--source", d.repoRoot, "--with", "e2e"}, d.parts()...)
	if d.sourceVersion != "" {
		args = append(args, "--source-version", d.sourceVersion)
	}
	dir, err := d.output(ctx, args...)
	if err != nil {
		return err
	}
	for _, name := range testPrograms {
		if err := d.copyProgram(dir, name); err != nil {
			return err
		}
	}
	return renameio.WriteFile(record, []byte(dir), 0o644)
}

func (d *deployer) parts() (args []string) {
	for _, part := range d.with {
		args = append(args, "--with", part)
	}
	return args
}

// choosePayload returns the folder of the one given, or of this run's build, or of the default.
func (d *deployer) choosePayload(ctx context.Context) (dir string, err error) {
	built, err := os.ReadFile(filepath.Join(d.runDir, builtFile))
	switch {
	case d.payload != "":
		if dir, err = d.givenPayload(ctx); err == nil {
			err = d.copyPresent(dir)
		}
	case errors.Is(err, fs.ErrNotExist):
		if dir, err = d.output(ctx, append([]string{"payload", "build"}, d.parts()...)...); err == nil {
			err = d.copyPresent(dir)
		}
	case err == nil && len(built) == 0:
		err = fmt.Errorf("the build of run %s did not finish; give --build again, or --payload", d.runID)
	default:
		dir = string(built)
	}
	if err != nil {
		return "", err
	}
	return dir, d.recordVersion(ctx, dir)
}

// givenPayload returns the folder of --payload, which may name a packed one.
func (d *deployer) givenPayload(ctx context.Context) (string, error) {
	path, err := filepath.Abs(d.payload)
	if err != nil {
		return "", err
	}
	if info, err := os.Stat(path); err == nil && info.Mode().IsRegular() {
		return d.output(ctx, "payload", "unpack", path)
	}
	return path, nil
}

func (d *deployer) recordVersion(ctx context.Context, dir string) error {
	out, err := d.output(ctx, "payload", "show", "--format", "json", dir)
	if err != nil {
		return err
	}
	var p struct {
		Kubernetes string `json:"kubernetes"`
	}
	if err := json.Unmarshal([]byte(out), &p); err != nil {
		return fmt.Errorf("cannot read the versions of payload %s: %w", dir, err)
	}
	say("Kubernetes %s, from %s", p.Kubernetes, dir)
	// Testgrid heads its columns with these.
	d.report.metadata["job-version"], d.report.metadata["revision"] = p.Kubernetes, p.Kubernetes
	return d.report.saveMetadata()
}

// testPrograms are those that a tester looks for in the run's folder.
var testPrograms = []string{"e2e.test", "ginkgo", "kubectl"}

// copyPresent copies the programs that the payload has. It may lack the suite, which not every tester needs.
func (d *deployer) copyPresent(payload string) error {
	for _, name := range testPrograms {
		if err := d.copyProgram(payload, name); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}

// copyProgram copies and does not link, since a tester that downloads its own program would write through a link into the payload.
func (d *deployer) copyProgram(payload, name string) (err error) {
	defer func() {
		if err != nil {
			err = fmt.Errorf("cannot put %s in the run's folder: %w", name, err)
		}
	}()
	from, err := os.Open(filepath.Join(payload, "bin", name))
	if err != nil {
		return err
	}
	defer func() { _ = from.Close() }()
	to, err := renameio.NewPendingFile(filepath.Join(d.runDir, name), renameio.WithPermissions(0o755))
	if err != nil {
		return err
	}
	defer func() { _ = to.Cleanup() }()
	if _, err := io.Copy(to, from); err != nil {
		return err
	}
	return to.CloseAtomicallyReplace()
}
