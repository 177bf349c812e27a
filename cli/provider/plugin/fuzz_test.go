package plugin

import (
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"coven/test/fuzzing"
)

// FuzzAnswer has a program print the bytes on both of its outputs.
func FuzzAnswer(f *testing.F) {
	machine := Machine{ID: "0", Address: netip.MustParseAddr("192.0.2.1"), SSH: Login{Host: "a.example", Port: 22, User: "admin", HostKeys: []string{"ssh-ed25519 AAAA"}}}
	f.Add(fuzzing.JSON(f, Answer{Machines: []Machine{machine}}))
	f.Add(append([]byte("booting\n\n"), fuzzing.JSON(f, Answer{Machines: []Machine{machine, machine}})...))
	path := fuzzing.Put(f, Prefix+"fuzz", []byte("#!/bin/sh\nexec tee /dev/stderr <\"$0.answer\"\n"))
	fuzzing.Check(f, os.Chmod(path, 0o700))
	f.Fuzz(func(t *testing.T, answer []byte) {
		fuzzing.Check(t, os.WriteFile(path+".answer", answer, 0o600))
		var said strings.Builder
		p := Program{Name: "fuzz", Path: path, Progress: func(line string) { said.WriteString(line) }}
		m, err := p.Create(t.Context(), Model{Dir: filepath.Dir(path)}, Order{ID: "0"})
		if err != nil && !strings.Contains(err.Error(), "breaks the contract") || err == nil && (m.ID != "0" || !m.Address.Is4() || m.SSH.Host == "" || m.SSH.User == "") {
			t.Errorf("got %+v, %v", m, err)
		}
		if whole := string(answer[:strings.LastIndex(string(answer), "\n")+1]); said.String() != strings.ReplaceAll(whole, "\n", "") {
			t.Errorf("the progress is %q", said.String())
		}
	})
}
