// Package install puts Coven's programs on a machine, installs an agent there,
// and replaces a running program with a trial and a way back. The coven command
// and the charms both use it, each with its own way to run a command.
package install

import (
	"bytes"
	"context"
	_ "embed"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"sync"

	"coven/shared/agent/api"
	"coven/shared/catalog"
	"coven/shared/host"
	"coven/shared/payload"
)

// Runner runs a command as root on one machine, and returns its standard output.
// An error holds what the command last printed.
type Runner func(ctx context.Context, stdin io.Reader, args ...string) ([]byte, error)

// Machine is where programs are installed.
type Machine struct {
	// ID names the machine in errors.
	ID  string
	Run Runner
}

// Program is the file of one of Coven's programs, on the caller's host.
type Program struct {
	Name, Source string
	Size         int64
	// digest reads the file on first use, since a first install does not need it.
	digest func() (string, error)
}

// Open describes the program in a file. It gets the same name on a machine.
func Open(source string) (Program, error) {
	info, err := os.Stat(source)
	if err != nil {
		return Program{}, err
	}
	return Program{info.Name(), source, info.Size(), sync.OnceValues(func() (string, error) {
		sum, _, err := payload.Checksum(source)
		return sum, err
	})}, nil
}

// Meter wraps the stream of a copy, to show its progress.
type Meter func(r io.Reader, size int64) io.Reader

// Copy puts a program on a machine that lacks it or has another build, with no
// trial. The file gets its name only once it is whole. show may be nil.
func (m Machine) Copy(ctx context.Context, p Program, show Meter) error {
	found, err := m.inspect(ctx, p)
	if err != nil {
		return m.cannotCopy(p, err)
	}
	if found.same {
		return nil
	}
	return m.send(ctx, "install", p, show)
}

// Identify has an agent make its key, and returns what its grant needs.
func (m Machine) Identify(ctx context.Context, role catalog.Role) (id api.Identity, err error) {
	out, err := m.Run(ctx, nil, host.Bin(role.Agent()), "identify")
	if err != nil {
		return id, err
	}
	if err := json.Unmarshal(out, &id); err != nil {
		return id, fmt.Errorf("cannot read what %s identify printed: %w", role.Agent(), err)
	}
	return id, nil
}

// Enlist hands an agent its grant, and starts it. It is safe to repeat.
func (m Machine) Enlist(ctx context.Context, role catalog.Role, in api.Installation) error {
	data, err := json.Marshal(in)
	if err == nil {
		_, err = m.Run(ctx, bytes.NewReader(data), host.Bin(role.Agent()), "install")
	}
	return err
}

//go:embed program.sh
var script string

// step runs one step of program.sh.
func (m Machine) step(ctx context.Context, stdin io.Reader, step string, p Program, args ...string) (string, error) {
	next, former := host.ReplacementPaths(p.Name)
	out, err := m.Run(ctx, stdin, append([]string{"sh", "-ec", script, "sh", step, host.Bin(p.Name), next, former}, args...)...)
	return strings.TrimSpace(string(out)), err
}

// installed is what a machine has under a program's name.
type installed struct {
	exists, same bool
	// unfinished is set if a replacement was killed during its trial.
	unfinished bool
}

func (m Machine) inspect(ctx context.Context, p Program) (installed, error) {
	out, err := m.step(ctx, nil, "inspect", p)
	out, unfinished := strings.CutSuffix(out, "unfinished")
	if err != nil || out == "" {
		return installed{unfinished: unfinished}, err
	}
	sum, err := p.digest()
	return installed{exists: true, same: strings.HasPrefix(out, sum), unfinished: unfinished}, err
}

// send streams a program to a step that reads it. The transport guards the
// bytes, so the step checks only the size.
func (m Machine) send(ctx context.Context, step string, p Program, show Meter) error {
	file, err := os.Open(p.Source)
	if err != nil {
		return err
	}
	defer file.Close()
	var stream io.Reader = file
	if show != nil {
		stream = show(file, p.Size)
	}
	if _, err := m.step(ctx, stream, step, p, strconv.FormatInt(p.Size, 10)); err != nil {
		return m.cannotCopy(p, err)
	}
	return nil
}

func (m Machine) cannotCopy(p Program, err error) error {
	return fmt.Errorf("cannot copy %s to machine %s: %w", p.Name, m.ID, err)
}
