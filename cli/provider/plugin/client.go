package plugin

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"syscall"
	"time"

	"coven/cli/progress"
	"coven/shared/host"
)

const (
	// callTimeout leaves room for a first create that builds an image.
	callTimeout = time.Hour
	// stopTimeout is how long a program has to end after SIGTERM.
	stopTimeout = 30 * time.Second
)

var namePattern = regexp.MustCompile(`^[a-z0-9][a-z0-9-]*$`)

// Program is a provider's executable.
type Program struct {
	Name, Path string
	// Progress, if set, gets each line that it prints on standard error.
	Progress func(string)
}

// Find looks for a provider's program in dir, and then on the PATH.
func Find(name, dir string) (Program, error) {
	if !namePattern.MatchString(name) {
		return Program{}, fmt.Errorf("%q is not a provider's name; use lower-case letters, digits and '-'", name)
	}
	for _, candidate := range []string{filepath.Join(dir, Prefix+name), Prefix + name} {
		if path, err := exec.LookPath(candidate); err == nil {
			return Program{Name: name, Path: path}, nil
		}
	}
	return Program{}, fmt.Errorf("there is no provider %q; use local or ssh, or put a program named %s%[1]s on the PATH", name, Prefix)
}

// Create makes a machine, or returns the one that has the order's ID.
func (p Program) Create(ctx context.Context, model Model, order Order) (Machine, error) {
	answer, err := p.Call(ctx, Create, Request{Version: Version, Model: model, Machine: &order})
	if err != nil {
		return Machine{}, err
	}
	if len(answer.Machines) != 1 || answer.Machines[0].ID != order.ID {
		return Machine{}, p.breach(Create, fmt.Errorf("it must name machine %s, and no other", order.ID))
	}
	m := answer.Machines[0]
	if !m.Address.Is4() || m.SSH.Host == "" || m.SSH.User == "" {
		return Machine{}, p.breach(Create, errors.New("the machine needs an IPv4 address, ssh.host and ssh.user"))
	}
	return m, nil
}

// List returns the model's machines, stopped ones included.
func (p Program) List(ctx context.Context, model Model) ([]Machine, error) {
	answer, err := p.Call(ctx, List, Request{Version: Version, Model: model})
	return answer.Machines, err
}

// Destroy deletes a machine. A missing one is no error.
func (p Program) Destroy(ctx context.Context, model Model, id string) error {
	_, err := p.Call(ctx, Destroy, Request{Version: Version, Model: model, ID: id})
	return err
}

// DestroyAll deletes all that was made for the model.
func (p Program) DestroyAll(ctx context.Context, model Model) error {
	_, err := p.Call(ctx, Destroy, Request{Version: Version, Model: model, All: true})
	return err
}

// Call runs the program once.
func (p Program) Call(ctx context.Context, verb Verb, req Request) (answer Answer, err error) {
	input, err := json.Marshal(req)
	if err != nil {
		return answer, err
	}
	if err := os.MkdirAll(req.Model.Dir, 0o700); err != nil {
		return answer, err
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	var stdout, stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, p.Path, string(verb))
	cmd.Stdin, cmd.Stdout, cmd.Stderr = bytes.NewReader(input), &stdout, io.MultiWriter(&stderr, &progress.LineWriter{Take: p.Progress})
	cmd.Cancel, cmd.WaitDelay = func() error { return cmd.Process.Signal(syscall.SIGTERM) }, stopTimeout
	if err := cmd.Run(); ctx.Err() != nil {
		return answer, ctx.Err()
	} else if err != nil {
		return answer, fmt.Errorf("%s%s %s failed (%w): %s", Prefix, p.Name, verb, err, host.LastLines(stderr.String(), 3))
	}
	if err := json.Unmarshal(stdout.Bytes(), &answer); err != nil {
		return answer, p.breach(verb, fmt.Errorf("it is not one JSON object: %w", err))
	}
	return answer, nil
}

func (p Program) breach(verb Verb, err error) error {
	return fmt.Errorf("the answer of %s%s %s breaks the contract: %w; see \"coven provider test %[2]s\"", Prefix, p.Name, verb, err)
}
