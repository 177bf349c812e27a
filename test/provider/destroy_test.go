//go:build cluster

package provider

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"coven/cli/provider"
	"coven/cli/provider/local"
	"coven/test/sandbox"
)

func TestDestroyFreesEverything(t *testing.T) {
	m, bystander := newModel(t, true, 2), newModel(t, true, 1)
	const attach = "truncate -s 1M /var/disk /root/disk; losetup -f /var/disk; losetup -f /root/disk"
	bystander.sh(t, "0", attach)
	m.sh(t, "0", attach)
	m.sh(t, "1", attach)
	footprint, err := sandbox.Snapshot(m.dir)
	must(t, err)
	held, err := footprint.Leaks()
	must(t, err)
	for _, kind := range []string{"process", "link", "rule", "loop", "cgroup", "file"} {
		if !slices.ContainsFunc(held, func(line string) bool { return strings.HasPrefix(line, kind) }) {
			t.Errorf("the leak check sees no %s of a running model", kind)
		}
	}

	// One machine goes down by itself, and runc forgets the other.
	m.sh(t, "1", "systemd-run -q --on-active=100ms --timer-property=AccuracySec=1ms systemctl poweroff")
	eventually(t, "machine 1 is off", func() bool {
		listed, err := m.Machines(t.Context())
		return err == nil && !listed[1].Running
	})
	tag, err := m.Tag()
	must(t, err)
	must(t, os.RemoveAll("/run/coven-"+tag))
	m.destroy(t)
	bystander.expect(t, "0", "{ losetup -j /var/disk; losetup -j /root/disk; } | wc -l", "2")
}

// deployRole takes a model's folder, the image and runc.
func deployRole(args []string) error {
	p := local.Open(local.Config{Model: "default", Dir: args[0], Offline: true})
	if err := p.Prepare(context.Background(), local.Setup{Image: args[1], Runc: args[2]}); err != nil {
		return err
	}
	_, err := createAll(context.Background(), p, 2)
	return err
}

func TestDestroyAfterKilledDeploy(t *testing.T) {
	self, err := os.Executable()
	must(t, err)
	// Each stage is known by a file that appears in it.
	for _, stage := range []struct{ name, inModel, inRun string }{
		{name: "network", inModel: local.StateFile},
		{name: "unpacking", inModel: "disks/base.new/etc"},
		{name: "disk", inModel: "disks/0.new"},
		{name: "runc", inRun: "runc/*"},
		{name: "connecting", inRun: "*/init.pid"},
	} {
		t.Run(stage.name, func(t *testing.T) {
			m := openModel(t, true)
			cmd := exec.Command(self, "deploy", m.dir, setup.Image, setup.Runc)
			cmd.Stderr = t.Output()
			must(t, cmd.Start())
			reached := false
			for deadline := time.Now().Add(time.Minute); !reached && time.Now().Before(deadline); time.Sleep(time.Millisecond) {
				pattern := filepath.Join(m.dir, stage.inModel)
				if stage.inRun != "" {
					tag, _ := m.Tag() // Nothing matches until there is one.
					pattern = filepath.Join("/run/coven-"+tag, stage.inRun)
				}
				found, _ := filepath.Glob(pattern)
				reached = len(found) > 0
			}
			must(t, cmd.Process.Kill())
			_ = cmd.Wait() // It reports the kill.
			if !reached {
				t.Error("the deploy never reached this stage")
			}
			if stage.name == "connecting" {
				listed, err := m.Machines(t.Context())
				must(t, err)
				must(t, m.Act(t.Context(), listed[0].ID, provider.Start))
			}
		})
	}
}

func TestFailedCreate(t *testing.T) {
	m := openModel(t, true)
	broken := filepath.Join(t.TempDir(), "runc")
	must(t, os.WriteFile(broken, []byte("#!/bin/sh\necho out of order >&2; exit 1\n"), 0o700))
	must(t, m.Prepare(t.Context(), local.Setup{Image: setup.Image, Runc: broken}))
	request := provider.Request{ID: "0", Hostname: "node"}
	_, err := m.Create(t.Context(), request, local.Preload{})
	wantError(t, err, "out of order")
	if listed, err := m.Machines(t.Context()); err != nil || len(listed) > 0 {
		t.Errorf("after a failed Create, listed %v, %v", listed, err)
	}
	must(t, m.Prepare(t.Context(), setup))
	_, err = m.Create(t.Context(), request, local.Preload{})
	must(t, err)
}
