package ssh

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"coven/shared/host"
)

// Pipe runs a command as the user who logs in, and returns its input and output
// as a connection once it has printed greeting. ctx bounds only the wait for
// that. Unlike a forwarded port, this works where sshd allows no forwarding.
func (c *Client) Pipe(ctx context.Context, greeting string, args ...string) (net.Conn, error) {
	if err := c.Connect(ctx); err != nil {
		return nil, err
	}
	life, end := context.WithCancel(context.WithoutCancel(ctx))
	cmd, err := c.command(life, shared, line(args...))
	if err != nil {
		end()
		return nil, err
	}
	conn, far, err := socketPair()
	if err != nil {
		end()
		return nil, err
	}
	var stderr strings.Builder
	cmd.Stdin, cmd.Stdout, cmd.Stderr, cmd.WaitDelay = far, far, &stderr, time.Second
	if err := errors.Join(cmd.Start(), far.Close()); err != nil {
		end()
		return nil, errors.Join(err, conn.Close())
	}
	p := &piped{Conn: conn, end: end}
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		// The connection's end says all that its user needs.
		_ = cmd.Wait()
	}()
	stop := context.AfterFunc(ctx, func() { _ = p.Close() })
	heard := make([]byte, len(greeting))
	if _, err = io.ReadFull(conn, heard); stop() && err == nil && string(heard) == greeting {
		return p, nil
	}
	if err == nil {
		end()
	}
	<-ended
	if _ = p.Close(); ctx.Err() != nil {
		return nil, ctx.Err()
	} else if err == nil {
		return nil, fmt.Errorf("the shell of %s prints text of its own; keep it quiet when it is not interactive", c.Target)
	}
	return nil, fmt.Errorf("through %s: %s", c.Target, strings.TrimPrefix(host.LastLines(stderr.String(), 1), "ERROR "))
}

func socketPair() (net.Conn, *os.File, error) {
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, nil, err
	}
	near, far := os.NewFile(uintptr(fds[0]), "near"), os.NewFile(uintptr(fds[1]), "far")
	defer near.Close()
	conn, err := net.FileConn(near)
	if err != nil {
		return nil, nil, errors.Join(err, far.Close())
	}
	return conn, far, nil
}

// piped ends its ssh when it is closed.
type piped struct {
	net.Conn
	end context.CancelFunc
}

func (p *piped) Close() error {
	err := p.Conn.Close()
	// ssh ends by itself once the last bytes are through, unless its host is gone.
	time.AfterFunc(2*time.Second, p.end)
	return err
}
