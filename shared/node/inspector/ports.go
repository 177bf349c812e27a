package inspector

import (
	"bufio"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/prometheus/procfs"

	"coven/shared/agent/api"
	"coven/shared/inspect"
)

const (
	probeTimeout = 10 * time.Second
	// tcpListen is the kernel's number for the state of a listening socket.
	tcpListen = 10
)

// privatePaths are what a caller with no credentials asks each program for. None is a health probe.
var privatePaths = map[inspect.Program][]string{
	inspect.APIServer:         {"/version", "/api", "/metrics"},
	inspect.Kubelet:           {"/pods"},
	inspect.ControllerManager: {"/metrics"},
	inspect.Scheduler:         {"/metrics"},
	inspect.Etcd:              {"/version"},
}

// probePorts calls each socket that the process listens on.
func (p process) probePorts(ctx context.Context) (ports []inspect.Port, err error) {
	addresses, err := listeners(p.pid)
	if err != nil {
		return nil, fmt.Errorf("cannot list the ports of %s: %w", p.program, err)
	}
	if len(addresses) == 0 {
		return nil, fmt.Errorf("%s listens on no port yet", p.program)
	}
	for _, address := range addresses {
		port, err := probe(ctx, address, privatePaths[p.program])
		if err != nil {
			return nil, fmt.Errorf("cannot probe port %d of %s: %w", address.Port(), p.program, api.Cause(err))
		}
		ports = append(ports, port)
	}
	return ports, nil
}

// listeners lists the TCP sockets that a process listens on in the machine's own network.
func listeners(pid int) (addresses []netip.AddrPort, err error) {
	system, err := procfs.NewDefaultFS()
	if err != nil {
		return nil, err
	}
	proc, err := system.Proc(pid)
	if err != nil {
		return nil, err
	}
	open, err := proc.FileDescriptorTargets()
	if err != nil {
		return nil, err
	}
	v4, err := system.NetTCP() //nolint:staticcheck // The successor needs inet_diag, which a kernel may lack.
	if err != nil {
		return nil, err
	}
	// A kernel without IPv6 has no such table.
	v6, err := system.NetTCP6() //nolint:staticcheck // As above.
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	for _, s := range slices.Concat(v4, v6) {
		if s.St == tcpListen && slices.Contains(open, fmt.Sprintf("socket:[%d]", s.Inode)) {
			ip, _ := netip.AddrFromSlice(s.LocalAddr)
			addresses = append(addresses, netip.AddrPortFrom(ip.Unmap(), uint16(s.LocalPort)))
		}
	}
	slices.SortFunc(addresses, netip.AddrPort.Compare)
	return slices.Compact(addresses), nil
}

// probe makes a few handshakes with a port, and asks it for paths.
func probe(ctx context.Context, address netip.AddrPort, paths []string) (inspect.Port, error) {
	port := inspect.Port{Address: address}
	if address.Addr().IsUnspecified() {
		address = netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, 0, 0, 1}), address.Port())
	}
	usual, err := agree(ctx, address, &tls.Config{})
	if _, plain := errors.AsType[tls.RecordHeaderError](err); plain {
		return port, nil
	} else if err != nil {
		return port, err
	} else if usual == nil {
		return port, errors.New("it refuses an ordinary handshake")
	}
	port.TLS = &inspect.TLS{NotAfter: usual.PeerCertificates[0].NotAfter}
	old, err := agree(ctx, address, &tls.Config{MinVersion: tls.VersionTLS10, MaxVersion: tls.VersionTLS11, CipherSuites: weakCiphers()})
	if old != nil {
		port.TLS.OldVersion = tls.VersionName(old.Version)
	}
	weak, failure := agree(ctx, address, &tls.Config{MaxVersion: tls.VersionTLS12, CipherSuites: weakCiphers()})
	if weak != nil {
		port.TLS.WeakCipher = tls.CipherSuiteName(weak.CipherSuite)
	}
	errs := []error{err, failure}
	for _, path := range paths {
		status, err := get(ctx, address, path)
		port.Answers, errs = append(port.Answers, inspect.Answer{Path: path, Status: status}), append(errs, err)
	}
	return port, errors.Join(errs...)
}

// weakCiphers lists the suites that lack forward secrecy or AEAD. All suites from before TLS 1.2 are among them.
func weakCiphers() (ids []uint16) {
	for _, suite := range slices.Concat(tls.CipherSuites(), tls.InsecureCipherSuites()) {
		aead := strings.Contains(suite.Name, "_GCM_") || strings.Contains(suite.Name, "_POLY1305")
		if !aead || strings.HasPrefix(suite.Name, "TLS_RSA_") {
			ids = append(ids, suite.ID)
		}
	}
	return ids
}

// session runs use on a connection whose handshake has not begun.
func session(ctx context.Context, address netip.AddrPort, config *tls.Config, use func(*tls.Conn) error) error {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", address.String())
	if err != nil {
		return err
	}
	defer conn.Close()
	// A deadline in the past ends the reads and writes. It fails only on a connection that is closed already.
	defer context.AfterFunc(ctx, func() { _ = conn.SetDeadline(time.Unix(1, 0)) })()
	// The server is a process of this machine, and is sent nothing that needs protecting.
	config.InsecureSkipVerify = true
	return use(tls.Client(conn, config))
}

// isRefusal reports whether the server ended the session with a TLS alert. A timeout or a reset proves nothing.
func isRefusal(err error) bool {
	e, ok := errors.AsType[*net.OpError](err)
	return ok && e.Op == "remote error"
}

// agree returns the terms that the server picks from an offer, or nil if it refuses them all.
func agree(ctx context.Context, address netip.AddrPort, offer *tls.Config) (terms *tls.ConnectionState, err error) {
	// The terms are taken here, since a server that wants a client certificate fails the handshake after agreeing to them.
	offer.VerifyConnection = func(state tls.ConnectionState) error {
		terms = &state
		return nil
	}
	err = session(ctx, address, offer, (*tls.Conn).Handshake)
	if terms != nil || isRefusal(err) {
		return terms, nil
	}
	return nil, err
}

// get returns the status of a request with no credentials, or zero if the server ends the TLS session.
func get(ctx context.Context, address netip.AddrPort, path string) (status int, err error) {
	err = session(ctx, address, &tls.Config{}, func(conn *tls.Conn) error {
		// If the write fails, the read tells why.
		_, _ = fmt.Fprintf(conn, "GET %s HTTP/1.1\r\nHost: %s\r\nUser-Agent: coven-security-check\r\nConnection: close\r\n\r\n", path, address)
		response, err := http.ReadResponse(bufio.NewReader(conn), nil)
		if err == nil {
			status = response.StatusCode
			// Only the status is wanted.
			_ = response.Body.Close()
		}
		return err
	})
	if isRefusal(err) {
		return 0, nil
	}
	return status, err
}
