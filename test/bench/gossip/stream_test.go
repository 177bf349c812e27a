package gossip

import (
	"bytes"
	"io"
	"net"
	"os"
	"time"
)

// These are Linux's, on a link with an MTU of 1500.
const (
	segmentBytes = 1448
	tcpHeaders   = 52
	firstWindow  = 10
	synTimeout   = time.Second
	dataTimeout  = 200 * time.Millisecond
)

// DialTimeout pays for a lost handshake as TCP does, with waits that double.
func (p *port) DialTimeout(addr string, timeout time.Duration) (net.Conn, error) {
	deadline := time.Now().Add(timeout)
	for wait := synTimeout; time.Now().Before(deadline); wait *= 2 {
		p.bytes.Add(tcpHeaders)
		if to := p.reach(addr); to != nil && !p.loses() && !p.loses() {
			p.bytes.Add(2 * tcpHeaders)
			time.Sleep(p.delay() + p.delay())
			there, back := make(chan chunk, socketQueue), make(chan chunk, socketQueue)
			select {
			case to.streams <- &stream{local: to, remote: p, in: there, out: back}:
				return &stream{local: p, remote: to, in: back, out: there}, nil
			default:
			}
		}
		time.Sleep(min(wait, time.Until(deadline)))
	}
	return nil, os.ErrDeadlineExceeded
}

// transfer is how long size bytes take to arrive. They go a window at a time. A
// loss halves the window and costs a round trip, or a timeout if no later
// segment shows it. Acknowledgements are neither lost nor counted.
func (n *network) transfer(size int) (took time.Duration) {
	segments := (size + segmentBytes - 1) / segmentBytes
	for left, window, slowStart := segments, firstWindow, true; ; {
		sent, lost, lastLost := min(left, window), 0, false
		for range sent {
			if lastLost = n.loses(); lastLost {
				lost++
			}
		}
		n.bytes.Add(int64(sent * (size/segments + tcpHeaders)))
		took += n.delay()
		if sent == left && lost == 0 {
			return took
		}
		if lost == sent || sent == left && lastLost {
			took += dataTimeout
		}
		took += n.delay()
		left -= sent - lost
		switch {
		case lost > 0:
			window, slowStart = max(2, window/2), false
		case slowStart:
			window *= 2
		default:
			window++
		}
	}
}

// chunk is one write, on its way.
type chunk struct {
	data    []byte
	arrives time.Time
}

// stream is one end of a connection. As memberlist does, use it from one
// goroutine, and set a deadline before reading. A write does not block.
type stream struct {
	local, remote *port
	in            <-chan chunk
	out           chan<- chunk
	head          chunk
	deadline      time.Time
	closed        bool
}

func (s *stream) Write(b []byte) (int, error) {
	if s.closed {
		return 0, net.ErrClosed
	}
	if len(b) > 0 && s.local.reach(s.remote.addr.String()) == s.remote {
		s.out <- chunk{bytes.Clone(b), time.Now().Add(s.local.transfer(len(b)))}
	}
	return len(b), nil
}

func (s *stream) Read(b []byte) (int, error) {
	if len(s.head.data) == 0 {
		var open bool
		select {
		case s.head, open = <-s.in:
			if !open {
				return 0, io.EOF
			}
		case <-time.After(time.Until(s.deadline)):
			return 0, os.ErrDeadlineExceeded
		}
	}
	if s.head.arrives.After(s.deadline) {
		time.Sleep(time.Until(s.deadline))
		return 0, os.ErrDeadlineExceeded
	}
	time.Sleep(time.Until(s.head.arrives))
	n := copy(b, s.head.data)
	s.head.data = s.head.data[n:]
	return n, nil
}

func (s *stream) Close() error {
	if !s.closed {
		s.closed = true
		close(s.out)
	}
	return nil
}

func (s *stream) LocalAddr() net.Addr  { return net.TCPAddrFromAddrPort(s.local.addr) }
func (s *stream) RemoteAddr() net.Addr { return net.TCPAddrFromAddrPort(s.remote.addr) }

func (s *stream) SetDeadline(t time.Time) error    { return s.SetReadDeadline(t) }
func (s *stream) SetWriteDeadline(time.Time) error { return nil }

func (s *stream) SetReadDeadline(t time.Time) error {
	s.deadline = t
	return nil
}
