package inspector

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"google.golang.org/grpc"

	"coven/shared/agent"
	"coven/shared/catalog"
	"coven/shared/host"
	"coven/shared/inspect"
	"coven/shared/ledger"
	"coven/shared/node/cri"
	"coven/test/sample"
)

func TestOnlyOperatorsAndTheClustersTestersMayInspect(t *testing.T) {
	s := sample.Spec("10.1.0.0/16")
	s.Relations = append(s.Relations, *sample.Control("e2e"))
	unit := func(name ledger.Unit, role catalog.Role, removal ledger.Removal) agent.Caller {
		return agent.Caller{Grant: ledger.Grant{Enrolment: sample.Enrol(name), Role: role, Removal: removal}}
	}
	for _, c := range []struct {
		caller agent.Caller
		want   bool
	}{
		{agent.Caller{Operator: true}, true},
		{unit("e2e/0", catalog.E2E, ""), true},
		{unit("e2e/0", catalog.E2E, ledger.Evicted), false},
		{unit("unrelated/0", catalog.E2E, ""), false},
		{unit("worker/0", catalog.Worker, ""), false},
		{unit("master/0", catalog.Master, ""), false},
	} {
		if got := mayInspect(c.caller, s); got != c.want {
			t.Errorf("%+v: got %t", c.caller, got)
		}
	}
}

func write(t *testing.T, dir, name, content string) string {
	t.Helper()
	path := filepath.Join(dir, name)
	if err := host.Public(path, []byte(content)).Write(); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestFilesAreFoundOnTheMachineAndKnownByTheirContent(t *testing.T) {
	dir := t.TempDir()
	write(t, dir, "pki/ca.crt", "-----BEGIN CERTIFICATE-----")
	write(t, dir, "pki/copy.txt", "-----BEGIN EC PRIVATE KEY-----")
	write(t, dir, "pki/hook.json", `{"users":[{"user":{"token":"hush"}}]}`)
	write(t, dir, "pki/hosts.toml", "Authorization = 'Basic hush'")
	write(t, dir, "pki/pod.yaml", "- --enable-bootstrap-token-auth=false\n- --token-auth-file=/a")
	p := process{
		flags:  inspect.ParseFlags([]string{"--token-auth-file=/in/tokens.csv", "--ca=/in/ca.crt", "--etcd-prefix=/registry", "--other=/inside", "--gone=/in/gone"}),
		mounts: []cri.Mount{{Host: dir + "/pki", Container: "/in"}, {Host: write(t, dir, "options/extra-tokens", "hush,alice,1"), Container: "/in/tokens.csv"}},
	}
	files := fileSet{}
	for _, err := range []error{p.addFiles(files), files.addTree(dir + "/pki"), files.addTree(dir + "/none")} {
		if err != nil {
			t.Fatal(err)
		}
	}
	var got []string
	for _, f := range files.sorted() {
		if name, below := strings.CutPrefix(f.Path, dir+"/"); below {
			got = append(got, name+" "+string(f.Use))
		}
	}
	want := []string{"options setting", "options/extra-tokens credential", "pki setting", "pki/ca.crt setting", "pki/copy.txt credential", "pki/hook.json credential",
		"pki/hosts.toml credential", "pki/pod.yaml setting"}
	if !slices.Equal(got, want) || files[dir+"/pki/copy.txt"].Mode != 0o644 || files[filepath.Dir(dir)].Path == "" {
		t.Errorf("got %v", files.sorted())
	}
}

func TestNoContentOfAFileLeavesTheNode(t *testing.T) {
	dir := t.TempDir()
	p := process{program: inspect.APIServer, pid: os.Getpid(), flags: inspect.ParseFlags([]string{
		"--authorization-config", write(t, dir, "a", "authorizers: [{type: Webhook, name: own, webhook: {matchConditions: [{expression: hush}]}}]"),
		"--audit-policy-file", write(t, dir, "b", "rules: hush"),
		"--client-ca-file", write(t, dir, "c", "hush"),
	})}
	var d inspect.Process
	err := p.describeAPIServer(&d)
	sent, _ := json.Marshal(d)
	if text := fmt.Sprint(string(sent), err); strings.Contains(text, "hush") || !strings.Contains(text, `[{"type":"Webhook","name":"own"}]`) ||
		!strings.Contains(text, "--audit-policy-file is not in the expected form") {
		t.Error(text)
	}
}

// fakeEtcd has keys in order.
type fakeEtcd struct {
	etcdserverpb.KVClient
	keys []*mvccpb.KeyValue
}

func (e fakeEtcd) Range(_ context.Context, r *etcdserverpb.RangeRequest, _ ...grpc.CallOption) (*etcdserverpb.RangeResponse, error) {
	found := slices.DeleteFunc(slices.Clone(e.keys), func(kv *mvccpb.KeyValue) bool {
		return string(kv.Key) < string(r.Key) || string(kv.Key) >= string(r.RangeEnd)
	})
	return &etcdserverpb.RangeResponse{Kvs: found[:min(len(found), int(r.Limit))], More: len(found) > int(r.Limit)}, nil
}

func TestEverySecretIsCountedOnce(t *testing.T) {
	var etcd fakeEtcd
	put := func(key, value string) {
		etcd.keys = append(etcd.keys, &mvccpb.KeyValue{Key: []byte(key), Value: []byte(value)})
	}
	for i := range 120 {
		put(fmt.Sprintf("/registry/secrets/a/%03d", i), fmt.Sprintf("k8s:enc:secretbox:v1:key%d:...", i%2))
	}
	put("/registry/secrets/z/plain", "k8s\x00 hush k8s:enc:secretbox:")
	put("/registry/serviceaccounts/a/default", "k8s\x00")
	if got, err := countSecrets(t.Context(), etcd); err != nil || fmt.Sprint(got) != "[{ 1} {secretbox 120}]" {
		t.Errorf("got %v, %v", got, err)
	}
}
