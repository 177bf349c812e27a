// Package ssh runs commands on other machines through OpenSSH's own client, so
// that all of the operator's configuration holds: the agent, jump hosts, Match
// blocks, certificates and known_hosts. Commands share one connection to a host,
// which stays open for a minute after the last.
package ssh

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sync/singleflight"
	"golang.org/x/sys/unix"

	"coven/cli/provider"
	"coven/shared/host"
)

const (
	// loginTimeout also covers jump hosts, which ssh's own limit does not.
	loginTimeout = 30 * time.Second
	// failureLife keeps a caller that polls from hammering a host.
	failureLife = 2 * time.Second
)

// logins stays under the ten at which sshd, on a jump host too, starts to drop them.
var logins = make(chan struct{}, 8)

// Options say how to log in to a host.
type Options struct {
	Target provider.Target
	// Config, if set, is a file to read in place of ~/.ssh/config.
	Config string
	// AcceptNew trusts a host that known_hosts does not list, and adds it there.
	AcceptNew bool
	// Identity and KnownHosts, if set, are files in Dir that replace the operator's own.
	Dir, Identity, KnownHosts string
}

// Client reaches one host. It is safe for concurrent use.
type Client struct {
	Options
	common  func() ([]string, error)
	socket  string
	pending singleflight.Group

	mu      sync.Mutex
	failure error
	failed  time.Time
}

// New makes a client. It connects when it is first used.
func New(o Options) *Client {
	c := &Client{Options: o}
	// A socket's path must be short, so it cannot be in the model's folder.
	sum := sha256.Sum256(fmt.Append(nil, o.Target, o.Config, o.Dir, o.Identity, o.KnownHosts))
	c.socket = fmt.Sprintf("/tmp/coven-ssh-%d/%x", os.Geteuid(), sum[:10])
	c.common = sync.OnceValues(c.configure)
	return c
}

// configure returns the options of every run of ssh.
func (c *Client) configure() (args []string, err error) {
	if _, err := exec.LookPath("ssh"); err != nil {
		return nil, errors.New("ssh is not installed; run: sudo apt-get install openssh-client")
	}
	if err := errors.Join(c.Target.Check(), privateFolder(filepath.Dir(c.socket))); err != nil {
		return nil, err
	}
	if c.Config != "" {
		args = append(args, "-F", c.Config)
	}
	ctx, cancel := context.WithTimeout(context.Background(), loginTimeout)
	defer cancel()
	config, err := host.Output(exec.CommandContext(ctx, "ssh", slices.Concat(args, []string{"-G", "-T"}, loginArgs(c.Target))...))
	if err != nil {
		return nil, fmt.Errorf("cannot read ssh's configuration: %w", err)
	}
	says := func(line string) bool { return slices.Contains(strings.Split(config, "\n"), line) }
	options := []string{
		"BatchMode=yes", "LogLevel=ERROR", "ControlPath=" + c.socket, "ServerAliveInterval=5", "ServerAliveCountMax=6",
		"RemoteCommand=none", "ClearAllForwardings=yes", "ForwardAgent=no", "ForwardX11=no", "PermitLocalCommand=no",
	}
	if says("connecttimeout none") {
		options = append(options, "ConnectTimeout=10")
	}
	// With checking off, ssh would let a changed key pass.
	if c.AcceptNew || says("stricthostkeychecking false") {
		options = append(options, "StrictHostKeyChecking=accept-new")
	}
	// ssh splits and expands paths, so these are relative, which keeps Dir out of them.
	if c.Identity != "" {
		options = append(options, "IdentityFile="+c.Identity, "IdentitiesOnly=yes")
	}
	if c.KnownHosts != "" {
		options = append(options, "UserKnownHostsFile="+c.KnownHosts, "GlobalKnownHostsFile=/dev/null", "HostKeyAlias="+HostKeyAlias, "CheckHostIP=no")
	}
	for _, o := range options {
		args = append(args, "-o", o)
	}
	return append(args, "-T"), nil
}

// HostKeyAlias is the host's name in Options.KnownHosts.
const HostKeyAlias = "machine"

// privateFolder keeps other users from the connections, which give root.
func privateFolder(dir string) error {
	var info unix.Stat_t
	if err := errors.Join(os.MkdirAll(dir, 0o700), unix.Lstat(dir, &info)); err != nil {
		return err
	}
	if info.Mode != unix.S_IFDIR|0o700 || int(info.Uid) != os.Geteuid() {
		return fmt.Errorf("%s is not a folder of yours with mode 700; remove it", dir)
	}
	return nil
}

// command prepares a run of ssh. Without a terminal, not even a jump host can prompt.
func (c *Client) command(ctx context.Context, flags []string, remote ...string) (*exec.Cmd, error) {
	common, err := c.common()
	if err != nil {
		return nil, err
	}
	cmd := exec.CommandContext(ctx, "ssh", slices.Concat(common, flags, loginArgs(c.Target), remote)...)
	if c.Identity != "" || c.KnownHosts != "" {
		cmd.Dir = c.Dir
	}
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	return cmd, nil
}

func (c *Client) connected() bool {
	conn, err := net.Dial("unix", c.socket)
	return err == nil && conn.Close() == nil
}

// Connect logs in, unless a connection is open.
func (c *Client) Connect(ctx context.Context) error {
	if _, err := c.common(); err != nil || c.connected() {
		return err
	}
	c.mu.Lock()
	failure, recent := c.failure, time.Since(c.failed) < failureLife
	c.mu.Unlock()
	if failure != nil && recent {
		return failure
	}
	// The login is every waiter's, so it goes on if this one gives up.
	done := c.pending.DoChan("", func() (any, error) {
		err := c.login(context.WithoutCancel(ctx))
		c.mu.Lock()
		defer c.mu.Unlock()
		c.failure, c.failed = err, time.Now()
		return nil, err
	})
	select {
	case <-ctx.Done():
		return ctx.Err()
	case result := <-done:
		return result.Err
	}
}

func (c *Client) login(ctx context.Context) error {
	logins <- struct{}{}
	defer func() { <-logins }()
	ctx, cancel := context.WithTimeout(ctx, loginTimeout)
	defer cancel()
	cmd, err := c.command(ctx, []string{"-o", "ControlMaster=auto", "-o", "ControlPersist=60"}, "true")
	if err != nil {
		return err
	}
	// A jump host's ssh lives on with the connection, and would hold a pipe open.
	log, err := os.CreateTemp(filepath.Dir(c.socket), "log-")
	if err != nil {
		return err
	}
	defer log.Close()
	if err := os.Remove(log.Name()); err != nil {
		return err
	}
	cmd.Stderr = log
	if err = cmd.Run(); err == nil {
		return nil
	} else if ctx.Err() != nil {
		return fmt.Errorf("%s is %w: no answer in %s", c.Target, provider.ErrUnreachable, loginTimeout)
	}
	printed := make([]byte, 16<<10)
	n, _ := log.ReadAt(printed, 0) // It ends before the buffer does.
	return explain(c.Target, strings.ReplaceAll(string(printed[:n]), "\r", ""), cmd.ProcessState.ExitCode())
}

// explain tells a refusal, which waiting does not mend, from a failure of the network.
func explain(t provider.Target, printed string, code int) error {
	line := func(part string) string {
		for line := range strings.Lines(printed) {
			if strings.Contains(line, part) {
				return strings.TrimRight(line, ".\n")
			}
		}
		return ""
	}
	switch {
	case line("HOST IDENTIFICATION HAS CHANGED") != "":
		return fmt.Errorf("%s is refused, since a host key has changed (%s); someone may be in between. "+
			"If the machine was reinstalled, check its new key, and remove the old one with ssh-keygen -R", t, line("Offending"))
	case line("Host key verification failed") != "":
		return fmt.Errorf("the host key of %s, or of its jump host, is not known; log in once with ssh and check it, or pass --accept-new-host-keys", t)
	case line("Permission denied (") != "" || line("Too many authentication failures") != "":
		return fmt.Errorf("cannot log in to %s: %s; give ssh-agent a key that is let in, or name it in ~/.ssh/config, since Coven cannot ask for a password",
			t, host.LastLines(printed, 1))
	case code != sshFailed:
		return fmt.Errorf("%s lets the user in, but runs no command (exit status %d: %s); name a user who has a shell", t, code, host.LastLines(printed, 1))
	}
	return fmt.Errorf("%s is %w: %s", t, provider.ErrUnreachable, host.LastLines(printed, 3))
}

// Close ends the connection, also for other processes that use it.
func (c *Client) Close(ctx context.Context) {
	if cmd, err := c.command(ctx, []string{"-O", "exit"}); err == nil && c.connected() {
		// At worst the connection stays for its minute.
		_ = cmd.Run()
	}
}

func loginArgs(t provider.Target) (args []string) {
	if t.User != "" {
		args = append(args, "-l", t.User)
	}
	if t.Port != 0 {
		args = append(args, "-p", strconv.Itoa(int(t.Port)))
	}
	return append(args, "--", t.Host)
}
