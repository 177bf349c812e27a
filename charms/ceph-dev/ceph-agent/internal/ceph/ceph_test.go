package ceph

import (
	"bufio"
	"context"
	"encoding/binary"
	"errors"
	"net"
	"net/netip"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"coven/shared/catalog"
	"coven/shared/host"
)

var address = netip.MustParseAddr("192.0.2.7")

func TestClusterAppearsWholeAndOnce(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "data")
	var mu sync.Mutex
	var arguments, failing string
	run := func(_ context.Context, program string, args ...string) (string, error) {
		mu.Lock()
		defer mu.Unlock()
		arguments += strings.Join(args, " ")
		switch program {
		case failing:
			return "", errors.New("disk full")
		case "monmaptool":
			return "", host.Public(args[len(args)-1], nil).Write()
		}
		return "", nil
	}
	for _, failing = range []string{"ceph-osd", "ceph-mon"} {
		if err := Create(t.Context(), run, dir, address); err == nil || host.Exists(dir) {
			t.Fatalf("when %s fails: %v, and the folder exists: %t", failing, err, host.Exists(dir))
		}
	}
	failing = ""
	if err := Create(t.Context(), run, dir, address); err != nil {
		t.Fatal(err)
	}
	if all, _ := filepath.Glob(dir + "*"); len(all) != 1 {
		t.Errorf("the attempts left %v", all)
	}
	c, err := Load(dir)
	if err != nil || len(c.Keys) != len(users) {
		t.Fatalf("%d keys, %v", len(c.Keys), err)
	}
	option, _ := catalog.ForRole(catalog.Master).Option(catalog.OptCephKey)
	for name, key := range c.Keys {
		if err := option.Check(key); err != nil || strings.Contains(arguments+string(c.Config())+string(c.ClientConfig()), key) {
			t.Errorf("the key of %s is malformed or exposed: %v", name, err)
		}
	}
	for _, f := range c.Keyrings() {
		if !f.Matches() || f.Mode != 0o600 {
			t.Errorf("%s is missing or open to others", f.Path)
		}
	}
	if arguments = ""; Create(t.Context(), run, dir, address) == nil || arguments != "" {
		t.Errorf("a second cluster was begun: %s", arguments)
	}
}

func TestAskState(t *testing.T) {
	socket := filepath.Join(t.TempDir(), "s")
	l, err := net.Listen("unix", socket)
	if err != nil {
		t.Fatal(err)
	}
	defer l.Close()
	for answer, want := range map[string]string{`{"want_state":"up:active","state":"up:replay"}`: "up:replay", "ERROR: unknown command": "starting"} {
		var daemon sync.WaitGroup
		daemon.Go(func() {
			conn, err := l.Accept()
			if err != nil {
				return
			}
			defer conn.Close()
			if asked, _ := bufio.NewReader(conn).ReadString(0); strings.Contains(asked, `"prefix":"status"`) {
				_, _ = conn.Write(append(binary.BigEndian.AppendUint32(nil, uint32(len(answer))), answer...))
			}
		})
		if got, err := askState(t.Context(), socket, "status"); got != want || err != nil {
			t.Errorf("%s gives %q, %v", answer, got, err)
		}
		daemon.Wait()
	}
}
