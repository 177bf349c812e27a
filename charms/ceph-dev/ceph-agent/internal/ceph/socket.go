package ceph

import (
	"context"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"time"
)

const socketTimeout = 10 * time.Second

// Serving returns nil if the daemon does its work, and otherwise an error with
// its state. It starts no process. The manager has no such state.
func (d Daemon) Serving(ctx context.Context) error {
	command, want := "status", "active"
	switch d {
	case Mon:
		command, want = "mon_status", "leader"
	case MDS:
		want = "up:active"
	}
	state, err := askState(ctx, d.Socket(), command)
	switch {
	case err != nil:
		return fmt.Errorf("it does not answer: %w", err)
	case state != want:
		return fmt.Errorf("its state is %s", state)
	}
	return nil
}

// askState speaks the admin socket's protocol: a command that ends with a zero
// byte, and an answer that starts with its length.
func askState(ctx context.Context, socket, command string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, socketTimeout)
	defer cancel()
	conn, err := new(net.Dialer).DialContext(ctx, "unix", socket)
	if err != nil {
		return "", err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.SetDeadline(time.Now()) })()
	if _, err := fmt.Fprintf(conn, `{"prefix":%q,"format":"json"}`+"\x00", command); err != nil {
		return "", err
	}
	var length uint32
	if err := binary.Read(conn, binary.BigEndian, &length); err != nil {
		return "", err
	}
	data, err := io.ReadAll(io.LimitReader(conn, int64(length)))
	if err != nil {
		return "", err
	}
	// A daemon that is starting does not know the command yet, and answers with plain text.
	var answer struct{ State string }
	if json.Unmarshal(data, &answer) != nil || answer.State == "" {
		return "starting", nil
	}
	return answer.State, nil
}
