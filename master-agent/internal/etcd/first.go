package etcd

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"time"

	"coven/shared/catalog"
	"coven/shared/host"
	"coven/shared/ledger"
	"coven/shared/node/kubeadm"
	"coven/shared/waiting"
)

// A member's first start is the only one from an empty folder, and it happens
// here: under the agent's hand, in a staging folder. The static pod is told
// that it joins an existing cluster with no other member, so without data it
// can neither found a cluster nor come back to one having forgotten its votes.

const (
	pollEvery = 50 * time.Millisecond
	// stallTimeout is how long a first start may go without answering or advancing.
	stallTimeout = 30 * time.Second
)

var errStalled = fmt.Errorf("it made no progress in %s", stallTimeout)

// Found makes the data of a new cluster, with the ledger that seal returns in it.
func (p *Pool) Found(ctx context.Context, self Member, seal func(cluster uint64) (ledger.Signed, error)) error {
	// A lone member wins its election as soon as its timer lets it stand.
	flags := []string{"--initial-cluster-state=new", "--heartbeat-interval=10", "--election-timeout=100"}
	return p.firstStart(ctx, self, Members{self}, flags, func(ctx context.Context, c *Client) error {
		s, err := await(ctx, c, func(s Status) bool { return s.Leader != 0 })
		if err != nil {
			return err
		}
		signed, err := seal(s.Cluster)
		if err != nil {
			return err
		}
		if swapped, err := c.SwapLedger(ctx, 0, signed, ledger.Event{}); !swapped {
			return errors.Join(errors.New("cannot write the first ledger"), err)
		}
		return errors.Join(markStaged(s.Cluster), host.Save(filepath.Join(stagingDir, "member", foundingFile), signed))
	})
}

// CatchUp makes the data of a learner that was just added: it runs the learner
// until it has all that via had committed.
func (p *Pool) CatchUp(ctx context.Context, self Member, via netip.Addr) error {
	members, err := p.Members(ctx, via)
	if err != nil {
		return err
	}
	target, err := p.Status(ctx, via)
	if err != nil {
		return err
	}
	return p.firstStart(ctx, self, members, []string{"--initial-cluster-state=existing"}, func(ctx context.Context, c *Client) error {
		s, err := await(ctx, c, func(s Status) bool { return s.Applied >= target.Committed })
		if errors.Is(err, errStalled) {
			return fmt.Errorf("%w; check that the other masters can reach %s", err, netip.AddrPortFrom(self.Address, catalog.EtcdPeerPort))
		} else if err != nil {
			return err
		}
		return markStaged(s.Cluster)
	})
}

// await polls until done. A large database takes long to arrive, so it gives up
// only when the staging folder has stopped growing too.
func await(ctx context.Context, c *Client, done func(Status) bool) (Status, error) {
	var size int64
	for advanced := time.Now(); time.Since(advanced) < stallTimeout; {
		if s, err := c.Status(ctx); err == nil && done(s) {
			return s, nil
		}
		if now := stagedBytes(); now > size {
			size, advanced = now, time.Now()
		}
		if !waiting.Sleep(ctx, pollEvery) {
			return Status{}, context.Cause(ctx)
		}
	}
	return Status{}, errStalled
}

func stagedBytes() (size int64) {
	for _, name := range host.Glob(stagingDir + "/member/*/*") {
		if info, err := os.Stat(name); err == nil {
			size += info.Size()
		}
	}
	return size
}

func firstFlags(self Member, members Members) []string {
	var cluster []string
	for _, m := range members {
		if m.Address == self.Address {
			m.Name = self.Name
		}
		cluster = append(cluster, m.Name+"="+peerURL(m.Address))
	}
	const certs = kubeadm.PKIDir + "/etcd/"
	return []string{
		"--name=" + self.Name, "--data-dir=" + stagingDir, "--initial-cluster=" + strings.Join(cluster, ","),
		"--listen-peer-urls=" + peerURL(self.Address), "--initial-advertise-peer-urls=" + peerURL(self.Address),
		"--listen-client-urls=" + httpsURL(loopback, firstPort), "--advertise-client-urls=" + clientURL(self.Address),
		"--cert-file=" + certs + "server.crt", "--key-file=" + certs + "server.key",
		"--trusted-ca-file=" + certs + "ca.crt", "--client-cert-auth=true",
		"--peer-cert-file=" + certs + "peer.crt", "--peer-key-file=" + certs + "peer.key",
		"--peer-trusted-ca-file=" + certs + "ca.crt", "--peer-client-cert-auth=true",
		// The static pod has the quota. A smaller one here would raise the alarm for all members.
		"--quota-backend-bytes=-1", "--log-level=warn",
	}
}

var loopback = netip.AddrFrom4([4]byte{127, 0, 0, 1})

// firstPort keeps the API server off a member that is about to stop. It is the
// static pod's port for metrics, and so free whenever that does not run.
const firstPort = 2381

func clearStaging() error {
	if err := errors.Join(os.RemoveAll(stagingDir), os.MkdirAll(stagingDir, 0o700)); err != nil {
		return fmt.Errorf("cannot make etcd's staging folder: %w", err)
	}
	return nil
}

func (p *Pool) firstStart(ctx context.Context, self Member, members Members, flags []string, use func(context.Context, *Client) error) error {
	if err := clearStaging(); err != nil {
		return err
	}
	if err := p.runStaged(ctx, append(firstFlags(self, members), flags...), use); err != nil {
		return err
	}
	return adopt()
}

// runStaged runs etcd on the staging folder for as long as use does.
func (p *Pool) runStaged(ctx context.Context, flags []string, use func(context.Context, *Client) error) error {
	c, err := dial(httpsURL(loopback, firstPort), p.credential.TLS(loopback.String()))
	if err != nil {
		return err
	}
	running, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	var log bytes.Buffer
	cmd := host.Command(running, host.Bin("etcd"), flags...)
	cmd.Stderr, cmd.WaitDelay = &log, 10*time.Second
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
	exited := make(chan struct{})
	go func() {
		defer close(exited)
		// The parent-death signal follows the thread that starts the child.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		stop(fmt.Errorf("it ended early (%w)", cmd.Run()))
	}()
	err = use(running, c)
	c.close()
	stop(nil)
	<-exited
	if err == nil {
		return nil
	}
	// An etcd that is stopped, or killed for want of memory, ends by a signal.
	if words := lastWords(log.String()); cmd.ProcessState.ExitCode() > 0 {
		err = &crashError{words}
	} else {
		err = fmt.Errorf("%w%s", err, words)
	}
	return errors.Join(fmt.Errorf("cannot start etcd: %w", err), os.RemoveAll(stagingDir))
}

// crashError is an etcd that exited by itself, with its lastWords.
type crashError struct{ words string }

func (e *crashError) Error() string { return "it ended early" + e.words }

// lastWords picks the cause out of etcd's log.
func lastWords(log string) (words string) {
	for line := range strings.Lines(log) {
		// etcd logs a message with its error, and then panics with the message alone, so the logged words say more.
		if message, panics := strings.CutPrefix(strings.TrimSpace(line), "panic: "); panics && strings.HasPrefix(words, ": "+message+": ") {
			return words
		}
		if strings.HasPrefix(line, "panic: ") || strings.HasPrefix(line, "fatal error: ") {
			return ": " + strings.TrimSpace(line)
		}
		var entry struct{ Msg, Error string }
		if json.Unmarshal([]byte(line), &entry) == nil && entry.Error != "" {
			words = ": " + entry.Msg + ": " + entry.Error
		}
	}
	return words
}
