package spec

import (
	"fmt"
	"strings"
	"testing"

	"coven/shared/catalog"
)

func TestTheSameOptionsAreParsedOnce(t *testing.T) {
	s := sample().Complete()
	if s.Master().Settings() != sample().Master().Settings() {
		t.Error("a copy of a spec was parsed again")
	}
	if n := testing.AllocsPerRun(10, func() { s.Cluster(); s.Pool("worker"); s.Kubelet("worker") }); n > 0 {
		t.Errorf("reading settings allocates %v times", n)
	}
}

func TestAnEditedOptionIsParsedAgain(t *testing.T) {
	s := sample().Complete()
	for i := range 2 * maxCacheBytes >> 16 {
		s.Applications["worker"].Options[catalog.OptLabels] = fmt.Sprintf("n=%d%s", i, strings.Repeat(" ", 1<<16))
		if got := s.Pool("worker").Labels["n"]; got != fmt.Sprint(i) || cache.bytes > maxCacheBytes {
			t.Fatalf("label %d reads %s, with %d bytes cached", i, got, cache.bytes)
		}
	}
}

func TestAFlagThatCovenRefusesIsStillRead(t *testing.T) {
	app := Application{Role: catalog.Worker, Options: Options{catalog.OptKubeletArgs: "v=2 node-ip=10.0.0.1"}}
	if flags, faults := app.Settings().KubeletArgs, app.Check("worker"); len(flags) != 2 || len(faults) != 1 {
		t.Errorf("got %v, with %v", flags, faults)
	}
}

// The API server restarts if the policy's bytes change.
func TestTheAuditPolicyIsItsDocumentAsJSON(t *testing.T) {
	policy := "# note\nrules: [{level: None, users: ['<a&b>', é]}]\nkind: Policy\nx: {1: 1e3, b: 12345678901234567890}\napiVersion: audit.k8s.io/v1"
	docs, err := catalog.Documents(policy)
	got := Application{Role: catalog.Master, Options: Options{catalog.OptAuditPolicy: policy}}.Settings().AuditPolicy
	if err != nil || got != string(docs[0]) {
		t.Errorf("got %s, want %s, %v", got, docs, err)
	}
}

func BenchmarkCluster(b *testing.B) {
	for s := sample().Complete(); b.Loop(); {
		s.Cluster()
	}
}

func BenchmarkCheck(b *testing.B) {
	for s := sample().Complete(); b.Loop(); {
		s.Check()
	}
}
