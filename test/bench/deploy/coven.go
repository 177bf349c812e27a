package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"coven/cli/artifacts"
	"coven/cli/logs"
	"coven/cli/model"
	"coven/shared/catalog"
	"coven/shared/host"
	"coven/shared/ledger"
	"coven/test/harness"
)

const bundleText = `applications:
  master: {charm: coven-master, num_units: %d}
  worker: {charm: coven-worker, num_units: %d}
relations:
  - ["master:kube-control", "worker:kube-control"]
`

// released is the file without which a held agent does not start.
const released = "/run/released"

var nodeRoles = []catalog.Role{catalog.Master, catalog.Worker}

// coven runs the coven command, as an operator does.
type coven struct {
	*bench
	shape
	home model.Home
	// followed is the unit whose steps are told.
	followed ledger.Unit
	// plain turns the optional add-ons off.
	plain bool
}

func (b *bench) newCoven(dir string, s shape) *coven {
	return &coven{bench: b, shape: s, home: model.Home{Dir: dir, Artifacts: artifacts.Store{Cache: b.cache}, Offline: true}, followed: "master/0"}
}

func (c *coven) machines() machines {
	return openMachines(filepath.Join(c.home.Dir, "models", "default", "local"))
}

func (c *coven) run(ctx context.Context, args ...string) error {
	cmd := exec.CommandContext(ctx, c.coven, args...)
	cmd.Env = append(os.Environ(), "COVEN_HOME="+c.home.Dir, "COVEN_CACHE="+c.home.Artifacts.Cache)
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("coven %s: %w\n%s", args[0], err, out)
	}
	return nil
}

func (c *coven) deployBundle(ctx context.Context, flags ...string) error {
	bundle := host.Public(filepath.Join(c.home.Dir, "bundle.yaml"), fmt.Appendf(nil, bundleText, c.masters, workers))
	overlay := host.Public(filepath.Join(c.home.Dir, "plain.yaml"), []byte(harness.AddonsOverlay()))
	if c.plain {
		flags = append(flags, "--overlay", overlay.Path)
	}
	if err := errors.Join(bundle.Write(), overlay.Write()); err != nil {
		return err
	}
	return c.run(ctx, append([]string{"deploy", bundle.Path}, flags...)...)
}

// load deploys onto machines whose image holds the agents back, and runs by hand
// the phases that come up to the import.
func (c *coven) load(ctx context.Context) error {
	if err := c.holdAgents(ctx); err != nil {
		return err
	}
	if err := c.deployBundle(ctx, "--no-wait", "--payload", c.payload.Dir); err != nil {
		return err
	}
	return c.onNodes(ctx, `for phase in payload container-runtime network; do "$0" phase $phase; done`)
}

// holdAgents gives the run a cache of its own, with such an image.
func (c *coven) holdAgents(ctx context.Context) error {
	c.home.Artifacts.Cache = filepath.Join(c.home.Dir, "cache")
	image, root := filepath.Join(c.home.Artifacts.Cache, strings.TrimPrefix(c.image, c.cache)), filepath.Join(c.home.Dir, "hold")
	errs := []error{os.MkdirAll(filepath.Dir(image), 0o755)}
	args := []string{"--append", "--file", image, "--directory", root}
	for _, role := range nodeRoles {
		name := "." + host.UnitPath(role.Service()) + ".d/hold.conf"
		errs = append(errs, host.Public(filepath.Join(root, name), []byte("[Unit]\nConditionPathExists="+released+"\n")).Write())
		args = append(args, name)
	}
	_, copyErr := host.Output(exec.CommandContext(ctx, "cp", c.image, image))
	_, tarErr := host.Output(exec.CommandContext(ctx, "tar", args...))
	return errors.Join(append(errs, copyErr, tarErr)...)
}

// onNodes runs a script on all of them at once, with the agent as $0 and its service as $1.
func (c *coven) onNodes(ctx context.Context, script string) error {
	var g errgroup.Group
	for _, role := range nodeRoles {
		for _, mc := range c.machines().named(ctx, string(role)) {
			g.Go(func() error {
				_, err := c.machines().run(ctx, mc.ID, "sh", "-ec", script, role.Agent(), role.Service())
				return err
			})
		}
	}
	return g.Wait()
}

func (c *coven) deploy(ctx context.Context) error {
	if !c.loaded {
		return c.deployBundle(ctx)
	}
	return errors.Join(c.onNodes(ctx, "touch "+released+`; systemctl start "$1"`), c.run(ctx, "wait"))
}

func (c *coven) addWorker(ctx context.Context) error {
	c.followed = ledger.NewUnit("worker", workers)
	return c.run(ctx, "add-unit", "worker")
}

var changeLine = regexp.MustCompile(`^level=INFO msg=.*" phase=([a-z/-]+)$`)

// steps reads the agent's log, where a change is told as it begins. A phase ends
// with the next one's first change; those after the kubelet's start go by Kubernetes' word.
func (c *coven) steps(ctx context.Context) (marks []mark, err error) {
	m, err := c.home.Open("default")
	if err != nil {
		return nil, err
	}
	g, _ := m.Ledger().Grant(c.followed)
	current, seen := "machines and agents", map[string]bool{}
	next := func(phase string, at time.Time) {
		if !seen[phase] && !seen["kubelet-start/service"] {
			marks = append(marks, mark{current, at})
			current, seen[phase] = phase, true
		}
	}
	err = logs.Read(ctx, m, logs.Query{Units: []ledger.Grant{g}, Lines: -1}, func(l logs.Line) {
		if match := changeLine.FindStringSubmatch(l.Message); match != nil {
			next(match[1], l.Time)
		} else if strings.HasPrefix(l.Message, "Started ") {
			next("preflight and checksums", l.Time)
		}
	})
	return marks, err
}
