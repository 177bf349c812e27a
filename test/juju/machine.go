package juju

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"os"
	"os/exec"
	"slices"
	"strconv"

	"coven/cli/provider"
	"coven/test/juju/model"
	"coven/test/juju/wire"
)

// buildTool uses the Makefile's flags, which lets Go reuse what it has compiled.
func buildTool(ctx context.Context, path string) error {
	cmd := exec.CommandContext(ctx, "go", "build", "-trimpath", "-buildvcs=false", "-gcflags=all=-dwarf=false",
		"-ldflags=-s -w", "-o", path, "coven/test/juju/tool")
	cmd.Env = append(os.Environ(), "CGO_ENABLED=0")
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("cannot build the hook tools: %w: %s", err, out)
	}
	return nil
}

// tendMachine makes a machine, and deletes it when the model has no more use for it.
func (m *Model) tendMachine(id string) {
	link, err := m.provision(id)
	if err != nil {
		m.fail(err)
		return
	}
	m.change(func() { m.state.Provision(id, link) })
	if m.await(m.ctx, func() bool { return !slices.Contains(m.state.Machines(), id) }) {
		ctx, cancel := context.WithTimeout(m.ctx, machineTimeout)
		defer cancel()
		m.fail(m.machines.Remove(ctx, id))
	}
}

func (m *Model) provision(id string) (model.Link, error) {
	ctx, cancel := context.WithTimeout(m.ctx, machineTimeout)
	defer cancel()
	req := provider.Request{ID: id}
	m.read(func() { req.Hostname = m.state.Hostname(id) })
	made, err := m.machines.Create(ctx, req)
	if err != nil {
		return model.Link{}, err
	}
	settings, err := json.Marshal(wire.Settings{Address: m.address, Machine: id})
	if err != nil {
		return model.Link{}, err
	}
	if err := errors.Join(
		m.upload(ctx, id, m.tool, wire.ToolPath, "755"),
		m.command(ctx, id, bytes.NewReader(settings), nil, "install", "-m", "644", "/dev/stdin", wire.SettingsPath),
		m.command(ctx, id, nil, nil, "ln", "-s", wire.ToolPath, "/usr/bin/juju-exec"),
	); err != nil {
		return model.Link{}, err
	}
	return m.findLink(ctx, id, made.Address)
}

func (m *Model) findLink(ctx context.Context, id string, address netip.Addr) (model.Link, error) {
	var out bytes.Buffer
	if err := m.command(ctx, id, nil, &out, "ip", "-json", "address"); err != nil {
		return model.Link{}, err
	}
	var links []struct {
		Name      string `json:"ifname"`
		MAC       string `json:"address"`
		Addresses []struct {
			Local string `json:"local"`
			Bits  int    `json:"prefixlen"`
		} `json:"addr_info"`
	}
	if err := json.Unmarshal(out.Bytes(), &links); err != nil {
		return model.Link{}, err
	}
	for _, link := range links {
		for _, a := range link.Addresses {
			if a.Local == address.String() {
				return model.Link{Name: link.Name, MAC: link.MAC, Address: netip.PrefixFrom(address, a.Bits)}, nil
			}
		}
	}
	return model.Link{}, fmt.Errorf("machine %s has no link with address %s", id, address)
}

// command runs one of the harness's own steps on a machine.
func (m *Model) command(ctx context.Context, id string, stdin io.Reader, stdout io.Writer, args ...string) error {
	ctx, cancel := context.WithTimeout(ctx, machineTimeout)
	defer cancel()
	var stderr bytes.Buffer
	if err := m.machines.Exec(ctx, id, provider.Command{Args: args, Stdin: stdin, Stdout: stdout, Stderr: &stderr}); err != nil {
		return fmt.Errorf("cannot run %q on machine %s: %w: %s", args, id, err, &stderr)
	}
	return nil
}

func (m *Model) upload(ctx context.Context, id, source, target, mode string) error {
	f, err := os.Open(source)
	if err != nil {
		return err
	}
	defer f.Close()
	return m.command(ctx, id, f, nil, "install", "-D", "-m", mode, "/dev/stdin", target)
}

// fetch copies a resource to a unit, unless the unit's copy is still good.
func (m *Model) fetch(id string, f *model.Fetch) error {
	source, err := os.Stat(f.Source)
	if err != nil {
		return err
	}
	var current bool
	m.read(func() { current = m.fetched[f.Path] == f.Revision })
	// The charm may have moved or emptied its copy.
	var size bytes.Buffer
	if current && m.command(m.ctx, id, nil, &size, "stat", "--printf=%s", f.Path) == nil && size.String() == strconv.FormatInt(source.Size(), 10) {
		return nil
	}
	if err := m.upload(m.ctx, id, f.Source, f.Path, "644"); err != nil {
		return err
	}
	m.read(func() { m.fetched[f.Path] = f.Revision })
	return nil
}
