package remote

import (
	"context"
	"crypto/ed25519"
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	sshkeys "golang.org/x/crypto/ssh"

	"coven/cli/provider/plugin"
	"coven/cli/provider/ssh"
	"coven/shared/host"
)

const (
	// identityFile is the key that the machines of providers' programs let in.
	identityFile = "id_ed25519"
	// cloudsDir has a folder for each program that was ever called.
	cloudsDir   = "providers"
	bootTimeout = 10 * time.Minute
)

// ErrNotMade marks a machine that its provider failed to make.
var ErrNotMade = errors.New("was not made")

func knownHostsFile(id string) string {
	return filepath.Join(recordsDir, filepath.Base(id)+".known_hosts")
}

// program returns a provider's program, and the model as it knows it.
func (p *Provider) program(name string) (plugin.Program, plugin.Model, error) {
	program, err := plugin.Find(name, p.cfg.Programs)
	if err != nil {
		return program, plugin.Model{}, err
	}
	s, err := p.Settings()
	return program, plugin.Model{Name: p.cfg.Model, Tag: s.Tag, Dir: p.path(cloudsDir, name), Project: s.Project, Offline: s.Offline}, err
}

func (p *Provider) create(ctx context.Context, o Order, progress func(string)) (record, error) {
	r := record{ID: o.ID, Cloud: o.Cloud, Hostname: o.Hostname}
	program, model, err := p.program(o.Cloud)
	if err != nil {
		return r, err
	}
	key, err := p.authorizedKey()
	if err == nil && !p.Has(o.ID) {
		err = p.save(r)
	}
	if err != nil {
		return r, err
	}
	program.Progress = progress
	made, err := program.Create(ctx, model, plugin.Order{ID: o.ID, Hostname: o.Hostname, Constraints: o.Constraints, AuthorizedKey: key})
	if err != nil {
		return r, fmt.Errorf("machine %s %w: %w", o.ID, ErrNotMade, err)
	}
	r.Address, r.Target = made.Address, ssh.Target{User: made.SSH.User, Host: made.SSH.Host, Port: made.SSH.Port}
	if err := errors.Join(r.Target.Check(), p.pinHostKeys(o.ID, made.SSH.HostKeys)); err != nil {
		return r, fmt.Errorf("%s%s gave a bad login for machine %s: %w", plugin.Prefix, o.Cloud, o.ID, err)
	}
	return r, p.save(r)
}

// Start has a machine's program boot it, and learns where its sshd is now.
func (p *Provider) Start(ctx context.Context, id string) error {
	r, err := p.record(id)
	if err != nil {
		return err
	}
	if r.Cloud == "" {
		return fmt.Errorf("machine %s is a host of yours, which Coven cannot switch on", id)
	}
	program, model, err := p.program(r.Cloud)
	if err != nil {
		return err
	}
	// Asking for one that is gone would make an empty one.
	listed, err := program.List(ctx, model)
	if err != nil {
		return err
	}
	if !slices.ContainsFunc(listed, func(m plugin.Machine) bool { return m.ID == id }) {
		return fmt.Errorf("provider %s no longer has machine %s; remove its units with --force", r.Cloud, id)
	}
	_, err = p.Reach(ctx, Order{ID: id, Cloud: r.Cloud, Hostname: r.Hostname}, func(string) {})
	return err
}

func (p *Provider) pinHostKeys(id string, keys []string) error {
	var lines []byte
	for _, text := range keys {
		key, _, _, _, err := sshkeys.ParseAuthorizedKey([]byte(text))
		if err != nil {
			return fmt.Errorf("%.40q is not a host key: %w", text, err)
		}
		lines = fmt.Appendf(lines, "%s %s", ssh.HostKeyAlias, sshkeys.MarshalAuthorizedKey(key))
	}
	if lines == nil {
		return nil
	}
	return host.Secret(p.path(knownHostsFile(id)), lines).Write()
}

// authorizedKey returns the public half of the model's key, which it makes if need be.
func (p *Provider) authorizedKey() (string, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	data, err := os.ReadFile(p.path(identityFile))
	if errors.Is(err, fs.ErrNotExist) {
		var block *pem.Block
		_, key, _ := ed25519.GenerateKey(nil) // The system's randomness never fails.
		if block, err = sshkeys.MarshalPrivateKey(key, ""); err == nil {
			data = pem.EncodeToMemory(block)
			err = host.Secret(p.path(identityFile), data).Write()
		}
	}
	if err != nil {
		return "", err
	}
	signer, err := sshkeys.ParsePrivateKey(data)
	if err != nil {
		return "", fmt.Errorf("cannot read %s: %w", p.path(identityFile), err)
	}
	return strings.TrimSpace(string(sshkeys.MarshalAuthorizedKey(signer.PublicKey()))), nil
}

// awaitBoot takes any failure for part of booting: cloud-init adds the user, the
// key and sudo only after sshd has started.
func awaitBoot(ctx context.Context, c *ssh.Client) (facts, error) {
	for deadline := time.Now().Add(bootTimeout); ; {
		f, err := gather(ctx, c)
		if err == nil || time.Now().After(deadline) {
			return f, err
		}
		select {
		case <-ctx.Done():
			return f, errors.Join(err, ctx.Err())
		case <-time.After(time.Second):
		}
	}
}

// forgetDeleted drops the machines that their programs no longer list.
func (p *Provider) forgetDeleted(ctx context.Context) error {
	records, err := p.records()
	if err != nil {
		return err
	}
	listed := map[string][]plugin.Machine{}
	for _, r := range records {
		if r.Cloud == "" {
			continue
		}
		if _, asked := listed[r.Cloud]; !asked {
			program, model, err := p.program(r.Cloud)
			if err == nil {
				listed[r.Cloud], err = program.List(ctx, model)
			}
			if err != nil {
				return err
			}
		}
		if !slices.ContainsFunc(listed[r.Cloud], func(m plugin.Machine) bool { return m.ID == r.ID }) {
			err = errors.Join(err, p.Forget(ctx, r.ID))
		}
	}
	return err
}

func (p *Provider) delete(ctx context.Context, r record) error {
	program, model, err := p.program(r.Cloud)
	if err != nil {
		return err
	}
	return program.Destroy(ctx, model, r.ID)
}

// deleteAll has each program remove what else it made, such as a network.
func (p *Provider) deleteAll(ctx context.Context) error {
	entries, err := os.ReadDir(p.path(cloudsDir))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	for _, e := range entries {
		program, model, failure := p.program(e.Name())
		if failure == nil {
			failure = program.DestroyAll(ctx, model)
		}
		err = errors.Join(err, failure)
	}
	return err
}
