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
	"strconv"
	"sync"

	"coven/cli/provider"
	"coven/cli/provider/local"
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

// machines makes the model's machines, and puts files on them.
type machines struct {
	local *local.Provider
	// tool is the program of the hook tools on the host, and server the address that they call.
	tool, server string

	mu sync.Mutex
	// fetched has the revision of each resource that a unit has got, by its path.
	fetched map[string]int
}

func (m *machines) provision(ctx context.Context, req provider.Request) (model.Link, error) {
	ctx, cancel := context.WithTimeout(ctx, machineTimeout)
	defer cancel()
	id := req.ID
	made, err := m.local.Create(ctx, req, local.Preload{})
	if err != nil {
		return model.Link{}, err
	}
	settings, err := json.Marshal(wire.Settings{Address: m.server, Machine: id})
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

func (m *machines) findLink(ctx context.Context, id string, address netip.Addr) (model.Link, error) {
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
func (m *machines) command(ctx context.Context, id string, stdin io.Reader, stdout io.Writer, args ...string) error {
	ctx, cancel := context.WithTimeout(ctx, machineTimeout)
	defer cancel()
	var stderr bytes.Buffer
	if err := m.local.Exec(ctx, id, provider.Command{Args: args, Stdin: stdin, Stdout: stdout, Stderr: &stderr}); err != nil {
		return fmt.Errorf("cannot run %q on machine %s: %w: %s", args, id, err, &stderr)
	}
	return nil
}

func (m *machines) upload(ctx context.Context, id, source, target, mode string) error {
	f, err := os.Open(source)
	if err != nil {
		return err
	}
	defer f.Close()
	return m.command(ctx, id, f, nil, "install", "-D", "-m", mode, "/dev/stdin", target)
}

// fetch copies a resource to a unit, unless the unit's copy is still good.
func (m *machines) fetch(ctx context.Context, id string, f *model.Fetch) error {
	source, err := os.Stat(f.Source)
	if err != nil {
		return err
	}
	m.mu.Lock()
	current := m.fetched[f.Path] == f.Revision
	m.mu.Unlock()
	// The charm may have moved or emptied its copy.
	var size bytes.Buffer
	if current && m.command(ctx, id, nil, &size, "stat", "--printf=%s", f.Path) == nil && size.String() == strconv.FormatInt(source.Size(), 10) {
		return nil
	}
	if err := m.upload(ctx, id, f.Source, f.Path, "644"); err != nil {
		return err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.fetched[f.Path] = f.Revision
	return nil
}
