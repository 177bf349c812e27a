package juju

import (
	"context"
	"encoding/json"
	"fmt"
	"net"

	"coven/test/juju/model"
	"coven/test/juju/wire"
)

// serve answers the hook tools and juju-exec until the test ends.
func (m *Model) serve(listener net.Listener) {
	context.AfterFunc(m.ctx, func() { _ = listener.Close() }) // Closing only ends Accept.
	for {
		conn, err := listener.Accept()
		if err != nil {
			m.fail(err)
			return
		}
		m.workers.Go(func() { m.answer(conn) })
	}
}

// answer passes over errors of the connection: a charm may kill a tool, and a
// machine may lose power.
func (m *Model) answer(conn net.Conn) {
	defer conn.Close()
	defer context.AfterFunc(m.ctx, func() { _ = conn.Close() })()
	var req wire.Request
	if json.NewDecoder(conn).Decode(&req) == nil {
		_ = json.NewEncoder(conn).Encode(m.reply(req))
	}
}

func (m *Model) reply(req wire.Request) wire.Reply {
	var answer model.Answer
	m.change(func() { answer = m.state.Call(req) })
	switch {
	case answer.Fetch != nil:
		if err := m.machines.fetch(m.ctx, req.Machine, answer.Fetch); err != nil {
			return wire.Reply{Stderr: fmt.Appendf(nil, "ERROR could not download resource: %v\n", err), Code: 1}
		}
	case answer.Job != nil:
		if !m.await(m.ctx, func() bool { return answer.Job.Done }) {
			return wire.Reply{Code: 1}
		}
		return answer.Job.Reply()
	}
	return answer.Reply
}
