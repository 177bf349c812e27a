package pki

import "testing"

func TestKubeconfig(t *testing.T) {
	got, err := Credential{Key: "key", Certificate: "cert", CA: "ca"}.Kubeconfig("no", "[2001:db8::1]:6443")
	check(t, err)
	const want = `apiVersion: v1
clusters:
- cluster:
    certificate-authority-data: Y2E=
    server: https://[2001:db8::1]:6443
  name: "no"
contexts:
- context:
    cluster: "no"
    user: "no"
  name: "no"
current-context: "no"
kind: Config
users:
- name: "no"
  user:
    client-certificate-data: Y2VydA==
    client-key-data: a2V5
`
	if string(got) != want {
		t.Errorf("got:\n%s", got)
	}
}
