package unit

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"coven/charms/dispatch/internal/hook"
	"coven/shared/agent/phase"
	"coven/shared/payload"
	"coven/shared/relation"
)

// attach makes the resource-get on PATH give a payload of that version, and returns its ID.
func attach(t *testing.T, version string) string {
	t.Helper()
	dir := t.TempDir()
	t.Setenv("PATH", dir)
	path := filepath.Join(dir, payload.ArchiveName)
	file, err := os.Create(path)
	err = errors.Join(err,
		os.WriteFile(filepath.Join(dir, payload.ManifestName), []byte(`{"apiVersion": "coven/v1", "kubernetes": "`+version+`"}`), 0o600),
		os.WriteFile(filepath.Join(dir, "resource-get"), []byte("#!/bin/sh\necho '"+path+"'"), 0o700))
	p, openErr := payload.Open(dir)
	if err = errors.Join(err, openErr); err == nil {
		err = errors.Join(p.Pack(file), file.Close())
	}
	if err != nil {
		t.Fatal(err)
	}
	return p.ID
}

func TestAMasterThatIsBehindDoesNotProposeItsResource(t *testing.T) {
	m := &machine{dir: unitDir(t.TempDir()), state: state{Resource: attach(t, "v1.37.0")}}
	unpacked := payloads{&hook.Context{}, m, &rerun{}}
	if err := unpacked.confirm(t.Context()); err != nil {
		t.Fatalf("the resource that is attached: %v", err)
	}
	_, s := settled(t)
	s.view.Spec.Payload = attach(t, "v1.37.1")
	proposes := &phase.Pass{Announce: func(_, what string) { t.Fatalf("it goes on to %s", what) }}
	err := (&proposer{payloads: unpacked}).submit(t.Context(), proposes, s, resource{id: m.state.Resource}.request(*s))
	if err == nil || m.state.Resource != "" || !unpacked.rerun.requested {
		t.Errorf("got %v, and the unit will not fetch again: %+v", err, m.state)
	}
}

func TestARefusedResourceEndsTheHoldingOfTheOneBefore(t *testing.T) {
	_, s := settled(t)
	s.view.HeldPayload = "q"
	next, err := s.apply(resource{"r", errors.New("too old")}.request(*s).Proposal)
	if err != nil || next.Holds() || next.Spec.Payload != "p" {
		t.Errorf("the payload is %q, and %q is held: %v", next.Spec.Payload, next.HeldPayload, err)
	}
}

func TestAWaitDoesNotHideAHalt(t *testing.T) {
	if got := blockedFirst(nil, phase.Waiting("options"), phase.Blocked("halted")); phase.StateOf(got) != relation.Blocked {
		t.Errorf("got %v", got)
	}
}
