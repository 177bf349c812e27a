package main

import (
	"context"
	"fmt"
	"io"
	"net"
	"os"
	"sync"
	"time"
)

func forward(ctx context.Context, args []string) error {
	if len(args) != 2 {
		return errUsage
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", args[0])
	if err != nil {
		return fmt.Errorf("cannot forward: %w", err)
	}
	var connections sync.WaitGroup
	defer connections.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	context.AfterFunc(ctx, func() { _ = listener.Close() })
	for {
		conn, err := listener.Accept()
		switch {
		case err == nil:
			connections.Go(func() { relay(ctx, conn, args[1]) })
		case ctx.Err() == nil:
			return fmt.Errorf("cannot forward: %w", err)
		default:
			return nil
		}
	}
}

// relay copies both ways until the target has said all. Either end sees a fault as a closed connection.
func relay(ctx context.Context, from net.Conn, target string) {
	defer from.Close()
	to, err := (&net.Dialer{Timeout: 5 * time.Second}).DialContext(ctx, "tcp", target)
	if err != nil {
		_, _ = fmt.Fprintln(os.Stderr, err)
		return
	}
	end := func() { _, _ = from.Close(), to.Close() }
	defer context.AfterFunc(ctx, end)()
	var sending sync.WaitGroup
	sending.Go(func() {
		_, _ = io.Copy(to, from)
		_ = to.(*net.TCPConn).CloseWrite()
	})
	_, _ = io.Copy(from, to)
	end()
	sending.Wait()
}
