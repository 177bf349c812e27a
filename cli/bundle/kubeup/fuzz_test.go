package kubeup

import (
	"fmt"
	"strings"
	"testing"

	"coven/cli/bundle"
	"coven/test/fuzzing"
)

func FuzzEnvFile(f *testing.F) {
	for _, seed := range []string{
		"# a job\r\nexport NUM_NODES=2 # two\nNUM_MASTERS='3'\nOTHER=\"a\\\"\\\nb\"\nHOME=$HOME",
		"KUBE_FEATURE_GATES=A=true,B=false\nKUBE_RUNTIME_CONFIG=api/all\nKUBE_NODE_LABELS=a=b\nNODE_TAINTS=a=b:NoSchedule",
		"APISERVER_TEST_ARGS=--v 3 --enable-admission-plugins=PodPreset,A --a='b c' --tls-cert-file=/a\nMAX_PODS_PER_NODE=50",
		"KUBEPROXY_TEST_ARGS=--kube-api-qps=5 --feature-gates=A --proxy-mode=ipvs\nKUBELET_TEST_ARGS=--reserved-cpus=0-1 --cluster-domain=a.b",
		"CLUSTER_IP_RANGE=10.64.0.0/14\nADVANCED_AUDIT_LOG_MODE=batch\nADVANCED_AUDIT_POLICY='apiVersion: audit.k8s.io/v1\nkind: Policy\nrules: [{level: None}]'",
		"\xff\xfeA\x00=\x001\x00",
	} {
		f.Add(seed)
	}
	quote := strings.NewReplacer(`\`, `\\`, `"`, `\"`, "$", `\$`, "`", "\\`")
	f.Fuzz(func(t *testing.T, text string) {
		job, err := fromFile(t, text)
		if err != nil {
			return
		}
		var written strings.Builder
		for name, v := range job {
			fmt.Fprintf(&written, "%s=\"%s\"\n", name, quote.Replace(v.value))
		}
		again, err := fromFile(t, written.String())
		fuzzing.Check(t, err)
		for name, v := range job {
			if again[name].value != v.value || again[name].expands {
				t.Errorf("%s=%q comes back as %+v", name, v.value, again[name])
			}
		}
		// A made-up path would reach files outside the test's folder.
		if strings.Contains(written.String(), "include-") {
			return
		}
		tr, err := Translate(job)
		if err != nil {
			return
		}
		b, err := bundle.Read(fuzzing.Put(t, "bundle.yaml", tr.Bundle))
		if err != nil || len(b.Spec.Applications) != 2 || strings.Contains(strings.Join(tr.Notes, ""), "\n") {
			t.Errorf("got %v from:\n%s", err, tr.Bundle)
		}
	})
}
