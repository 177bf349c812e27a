// Package hosts gives tests what an operator of the ssh provider has: machines
// that run sshd and hold nothing of Coven's. They are local machines of no model.
package hosts

import (
	"bytes"
	"context"
	"fmt"
	"path/filepath"
	"strings"

	"coven/cli/provider"
	"coven/cli/provider/local"
	"coven/shared/payload/build"
	"coven/test/sandbox"
)

// User logs in to every host, and has sudo.
const User = "admin"

// Packages returns the repository that hosts install sshd from. Only the first
// call needs a mirror, so the Makefile makes it before the tests.
func Packages(ctx context.Context) (string, error) { return repository(ctx, "openssh-server", "sudo") }

// RouterPackages is Packages for BIRD, which speaks BGP.
func RouterPackages(ctx context.Context) (string, error) { return repository(ctx, "bird2") }

func repository(ctx context.Context, names ...string) (string, error) {
	cache, err := build.DefaultCache()
	if err != nil {
		return "", err
	}
	return local.BuildPackages(ctx, cache, names, nil)
}

// Rack is some hosts on a network of their own.
type Rack struct{ *local.Provider }

// Open returns the rack that is kept in dir.
func Open(dir string) Rack {
	return Rack{local.Open(local.Config{Model: "hosts", Dir: filepath.Join(dir, "hosts"), Offline: true})}
}

// Prepare comes before the first host. runc is the payload's.
func (r Rack) Prepare(ctx context.Context, runc string) error {
	cache, err := build.DefaultCache()
	if err != nil {
		return err
	}
	image, err := sandbox.MachineImage(cache)
	if err != nil {
		return err
	}
	packages, err := Packages(ctx)
	if err != nil {
		return err
	}
	if err := r.Provider.Prepare(ctx, local.Setup{Image: image, Runc: runc}); err != nil {
		return err
	}
	return r.OfferPackages(ctx, packages)
}

// Host is a machine that lets User in.
type Host struct {
	provider.Machine
	// Key is its public host key.
	Key string
}

// setUp makes the host key first, which spares the package its slow RSA one.
const setUp = `export DEBIAN_FRONTEND=noninteractive
mkdir -p /etc/ssh/sshd_config.d
for type in rsa ecdsa; do : >/etc/ssh/ssh_host_${type}_key; done
echo 'HostKey /etc/ssh/ssh_host_ed25519_key' >/etc/ssh/sshd_config.d/key.conf
apt-get -qq update && apt-get -qq install --no-install-recommends openssh-server sudo >/dev/null
useradd --create-home --password '*' "$0"
echo "$0 ALL=(ALL) NOPASSWD: ALL" >/etc/sudoers.d/"$0"
mkdir "/home/$0/.ssh" && echo "$1" >"/home/$0/.ssh/authorized_keys"
systemctl enable --quiet --now ssh`

// Add boots a host that lets a key in.
func (r Rack) Add(ctx context.Context, id, hostname, authorizedKey string) (h Host, err error) {
	if h.Machine, err = r.Create(ctx, provider.Request{ID: id, Hostname: hostname}, local.Preload{}); err != nil {
		return h, err
	}
	if _, err := r.Sh(ctx, id, setUp, User, authorizedKey); err != nil {
		return h, err
	}
	h.Key, err = r.HostKey(ctx, id)
	return h, err
}

// HostKey reads a host's public key from its disk.
func (r Rack) HostKey(ctx context.Context, id string) (string, error) {
	return r.Sh(ctx, id, "cut -d' ' -f1,2 /etc/ssh/ssh_host_ed25519_key.pub")
}

// Sh runs a script as root on a host, as at its console.
func (r Rack) Sh(ctx context.Context, id, script string, args ...string) (string, error) {
	var stdout, stderr bytes.Buffer
	err := r.Exec(ctx, id, provider.Command{Args: append([]string{"sh", "-ec", script}, args...), Stdout: &stdout, Stderr: &stderr})
	if err != nil {
		err = fmt.Errorf("on host %s: %w\n%s%s", id, err, &stdout, &stderr)
	}
	return strings.TrimSpace(stdout.String()), err
}
