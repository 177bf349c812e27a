package dump

import (
	"encoding/base64"
	"encoding/hex"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"coven/shared/host"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func b64(s string) string { return base64.StdEncoding.EncodeToString([]byte(s)) }

func pem(body string) string {
	return "-----BEGIN EC PRIVATE KEY-----\n" + body + "\n-----END EC PRIVATE KEY-----\n"
}

func TestWhatLooksLikeASecretIsRedacted(t *testing.T) {
	line := strings.Repeat("Zm9v", 16)
	for text, want := range map[string]string{
		"a\n" + pem("short") + "b":                                "a\n[redacted]\nb",
		`key="-----BEGIN PRIVATE KEY-----\nabc`:                   `key="[redacted]`,
		"12:00 stdout F " + line + "\n":                           "12:00 stdout F [redacted]\n",
		"data " + b64(pem("short")):                               "data [redacted]",
		"as ZXlKaGJHY2lPaUpTLmV5SnpkV0lpT2lKekxtRWlmUS5jMmxu now": "as [redacted] now",
		"with eyJhbGciOiJS.eyJzdWIiOiJz.c2ln now":                 "with [redacted] now",
		"key = AQ" + strings.Repeat("x", 36) + "==":               "key = [redacted]",
		`"https_proxy": "secret-sha256:0af1"`:                     `"https_proxy": "secret-sha256:[redacted]"`,
		"Authorization = 'Basic dXNlcjpwYXNz'":                    "Authorization = 'Basic [redacted]'",
		"HTTP_PROXY=http://me:p@ss@proxy:3128/":                   "HTTP_PROXY=http://me:[redacted]@proxy:3128/",
		`{"password": "two words", "user": "me"}`:                 `{"password": "[redacted]", "user": "me"}`,
		`msg="{\"token\":\"abc\"}"`:                               `msg="{\"token\":\"[redacted]\"}"`,
		"--client-secret=abc --v=2":                               "--client-secret=[redacted] --v=2",
		"user:\n  token: abc\n  password: x\n":                    "user:\n  token: [redacted]\n  password: [redacted]\n",
	} {
		if got := new(Redactor).Text(text); got != want {
			t.Errorf("%q gives %q, want %q", text, got, want)
		}
	}
	for _, text := range []string{
		"container " + strings.Repeat("0a", 32), "--token-auth-file=/etc/tokens.csv", "--tls-private-key-file=/pki/apiserver.key",
		"cannot fetch token: connection refused", "https://127.0.0.1:5000/v2/image@sha256:00", `secret="default/shop"`,
	} {
		if got := new(Redactor).Text(text); got != text {
			t.Errorf("%q became %q", text, got)
		}
	}
}

func TestAKnownValueIsRedactedInItsEncodings(t *testing.T) {
	const secret = `a "quoted" pass/word`
	var r Redactor
	r.Add(secret[:8])
	r.Add(secret)
	for _, form := range []string{secret, `a \"quoted\" pass/word`, url.QueryEscape(secret), hex.EncodeToString([]byte(secret)), b64(secret)} {
		if got := r.Text("<" + form + ">"); got != "<[redacted]>" {
			t.Errorf("%s gives %s", form, got)
		}
	}
	for _, before := range []string{"u:", "us:", "use:"} {
		if got := r.Text(b64(before + secret + "!")); len(strings.Replace(got, Redacted, "", 1)) > 12 {
			t.Errorf("after %q, it gives %s", before, got)
		}
	}
}

func machineWith(t *testing.T, files map[string]string) Machine {
	t.Helper()
	m := Machine{Root: t.TempDir()}
	for name, text := range files {
		must(t, host.Secret(filepath.Join(m.Root, name), []byte(text)).Write())
	}
	return m
}

func TestTheMachinesSecretsAreLearnt(t *testing.T) {
	m := machineWith(t, map[string]string{
		"var/lib/coven/e2e/key.json":                                            `{"data": "` + b64("unit seed") + `"}`,
		"var/lib/coven/worker/key.json":                                         `{"data": "damaged0but0still0secret`,
		"var/lib/coven/master/enrolment.json":                                   `{"data": {"unit": "master/0", "gossipKey": "` + b64("gossip key") + `"}}`,
		"var/lib/coven/master/secrets.json":                                     `{"data": {"modelSeed": "` + b64("model seed") + `", "pki": {"ca.key": "` + b64(pem("authority")) + `"}}}`,
		"var/lib/coven/ceph-dev/data/identity.json":                             `{"data": {"keys": {"client.admin": "ceph key"}}}`,
		"var/lib/coven/master/staging/kubeconfigs.json":                         `{"data": {"admin.conf": "` + b64("client-key-data: "+b64(pem("stagedkey"))) + `"}}`,
		"var/lib/kubelet/pods/1/volumes/kubernetes.io~projected/a/..data/token": "projected",
		"etc/kubernetes/pki/etcd/peer.key":                                      pem("peerkeyline"),
		"var/lib/kubelet/pods/1/volumes/kubernetes.io~secret/s/..data/word":     "mounted\n",
	})
	for name, value := range map[string]string{
		"registries": "[{url: registry.example.com, username: me, password: pulling}]",
		"proxy":      "me:pro%20xy@proxy.example.com:3128",
		"files":      "tokens.csv: |\n  static-token,bob,1\ncloud.conf: |\n  [Global]\n  region = west\n  pass = cloudy-word\n",
		"webhook":    "kind: Config\nusers: [{name: kube-system, user: {token: hooked}}]",
		"manifests": "kind: Secret\nmetadata: {namespace: kube-system}\ndata: {a: " + b64("in data") + "}\nstringData: {b: as text}\n---\n" +
			"kind: Pod\nspec: {containers: [{env: [{name: CLOUD_PASSWORD, value: in env}]}]}",
	} {
		must(t, host.Save(filepath.Join(m.Root, "var/lib/coven/master/vault", name+".json"), value))
	}
	r := m.Redactor()
	for _, secret := range []string{
		"unit seed", "damaged0but0still0secret", "gossip key", b64("gossip key"), "model seed", "authority", "ceph key", "peerkeyline", "mounted",
		"stagedkey", b64("projected"),
		"pulling", b64("me:pulling"), "pro xy", "pro%20xy", "static-token", "cloudy-word", "hooked", "in data", "as text", "in env",
	} {
		if got := r.Text("<" + secret + ">"); got != "<[redacted]>" {
			t.Errorf("%s gives %s", secret, got)
		}
	}
	if text := "master/0 pulls for kube-system from registry.example.com; kind: Secret"; r.Text(text) != text {
		t.Errorf("harmless words give %s", r.Text(text))
	}
}

func TestACutLogLosesItsHalfLineAndSaysSo(t *testing.T) {
	long := "half-a-secret\n" + strings.Repeat("x", maxFileBytes-10) + "\n"
	m := machineWith(t, map[string]string{podLogsDir + "/kube-system_etcd_1/etcd/0.log": long, podLogsDir + "/shop_db_2/db/0.log": "rows\n"})
	for _, workloads := range []bool{false, true} {
		dir, summary := assemble(t, Model{}, func(p *Part) { m.containerLogs(t.Context(), p, Options{Workloads: workloads}) })
		if got := read(t, dir, "units/master-0/pods/kube-system_etcd_1/etcd/0.log"); got != long[len("half-a-secret\n"):] {
			t.Errorf("the log starts with %.20q", got)
		}
		contains(t, summary, "Truncated:\n  master/0: pods/kube-system_etcd_1/etcd/0.log has only its last 8192 KiB")
		if _, err := os.Stat(filepath.Join(dir, "units/master-0/pods/shop_db_2/db/0.log")); (err == nil) != workloads {
			t.Errorf("with workloads %t, their log gives %v", workloads, err)
		}
	}
}

func TestAPasswordInAFileInAListedSecretIsLearned(t *testing.T) {
	file := base64.StdEncoding.EncodeToString([]byte("[Global]\ncredential = opensesame123\n"))
	r := new(Redactor)
	r.addFile("{apiVersion: v1, kind: List, items: [{kind: Secret, data: {cloud.conf: " + file + "}}]}")
	if got := r.Text("signing in with opensesame123"); strings.Contains(got, "opensesame123") {
		t.Errorf("got %q", got)
	}
}
