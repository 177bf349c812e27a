package kubeup

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"gopkg.in/yaml.v3"
)

func fromFile(t *testing.T, text string) (Job, error) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "job.env")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return ReadFile(path)
}

func translate(t *testing.T, text string) (Translation, error) {
	t.Helper()
	job, err := fromFile(t, text)
	if err != nil {
		return Translation{}, err
	}
	return Translate(job)
}

func applications(t *testing.T, tr Translation) (master, worker applicationYAML) {
	t.Helper()
	var b struct{ Applications map[string]applicationYAML }
	if err := yaml.Unmarshal(tr.Bundle, &b); err != nil {
		t.Fatal(err)
	}
	return b.Applications["master"], b.Applications["worker"]
}

func TestCounts(t *testing.T) {
	for env, want := range map[string][2]int{"": {1, 3}, "NUM_NODES=\n": {1, 3}, "NUM_NODES=100\nNUM_MASTERS=3": {3, 100}} {
		tr, err := translate(t, env)
		if err != nil {
			t.Fatal(err)
		}
		if master, worker := applications(t, tr); [2]int{master.Units, worker.Units} != want {
			t.Errorf("%q gives\n%s", env, tr.Bundle)
		}
	}
}

func TestOptions(t *testing.T) {
	type options = map[string]string
	for name, c := range map[string]struct {
		env            string
		master, worker options
		// notes has the start of each.
		notes []string
	}{
		"gates": {
			env:    "KUBE_FEATURE_GATES=B=true,A=true,B=false\nKUBE_RUNTIME_CONFIG=a.io/v1\nAPISERVER_TEST_ARGS=--runtime-config=b.io/v1=false --feature-gates=C=true",
			master: options{"feature-gates": "A=true B=false", "runtime-config": "a.io/v1 b.io/v1=false", "api-extra-args": "feature-gates=C=true"},
		},
		"all alpha": {env: "KUBE_FEATURE_GATES=AllAlpha=true", master: options{"feature-gates": "AllAlpha=true", "runtime-config": "api/all=true"}},
		"log levels": {
			env: "TEST_CLUSTER_LOG_LEVEL=--v=2\nAPI_SERVER_TEST_LOG_LEVEL=--v=3\nKUBELET_TEST_LOG_LEVEL=-v 5\nNODE_KUBELET_TEST_ARGS=--v=6",
			master: options{
				"api-extra-args": "v=3", "controller-manager-extra-args": "v=2", "scheduler-extra-args": "v=2", "proxy-extra-args": "v=2", "kubelet-extra-args": "v=5",
			},
			worker: options{"kubelet-extra-args": "v=6"},
			notes:  []string{"KUBELET_TEST_LOG_LEVEL: --v: NODE_KUBELET_TEST_ARGS overrides it"},
		},
		"arguments": {
			env:    `SCHEDULER_TEST_ARGS=--profiling --kube_api_qps 100 --x="a b" --y='say "hi"'` + "\nETCD_EXTRA_ARGS=--enable-pprof\nETCD_COMPACTION_INTERVAL_SEC=150",
			master: options{"scheduler-extra-args": `profiling=true kube-api-qps=100 x="a b" y='say "hi"'`, "etcd-extra-args": "enable-pprof=true", "api-extra-args": "etcd-compaction-interval=150s"},
		},
		"flags that are fields": {
			env: "KUBEPROXY_TEST_ARGS=--profiling --kube-api-qps=50 --kube-api-burst=60 --proxy-mode=iptables --feature-gates=A=true\nNODE_KUBELET_TEST_ARGS=--cpu-manager-policy=static --reserved-cpus=0",
			master: options{
				"proxy-mode": "iptables", "proxy-extra-config": `{"clientConnection":{"burst":60,"qps":50},"enableProfiling":true,"featureGates":{"A":true}}`,
			},
			worker: options{"kubelet-extra-config": `{"cpuManagerPolicy":"static","reservedSystemCPUs":"0"}`},
		},
		"flags that Coven refuses": {
			env:    "APISERVER_TEST_ARGS=--secure-port=443 --v=1 --token-auth-file=/etc/t --disable-admission-plugins=NodeRestriction,Priority\nKUBELET_TEST_ARGS=--cloud-provider=external",
			master: options{"api-extra-args": "v=1", "disable-admission-plugins": "Priority"},
			notes: []string{
				"APISERVER_TEST_ARGS: --disable-admission-plugins", "APISERVER_TEST_ARGS: --secure-port: Coven", "APISERVER_TEST_ARGS: --token-auth-file", "KUBELET_TEST_ARGS: --cloud-provider",
			},
		},
		"admission": {
			env:    "KUBE_ADMISSION_CONTROL=PodSecurityPolicy,AlwaysPullImages\nAPISERVER_TEST_ARGS=--enable-admission-plugins=PodNodeSelector",
			master: options{"enable-admission-plugins": "AlwaysPullImages PodNodeSelector"},
			notes:  []string{"KUBE_ADMISSION_CONTROL: PodSecurityPolicy"},
		},
		"network": {
			env:    "SERVICE_CLUSTER_IP_RANGE=10.0.0.0/14\nKUBE_DNS_DOMAIN=k.test\nKUBE_PROXY_MODE=iptables",
			master: options{"service-cidr": "10.0.0.0/14", "pod-cidr": "10.64.0.0/14", "dns_domain": "k.test", "proxy-mode": "iptables"},
		},
		"dual stack": {
			env:    "CLUSTER_IP_RANGE=10.64.0.0/14,fd00::/56\nSERVICE_CLUSTER_IP_RANGE=10.0.0.0/16,fd01::/112",
			master: options{"pod-cidr": "10.64.0.0/14,fd00::/56", "service-cidr": "10.0.0.0/16,fd01::/112"},
		},
		"networks that Coven lacks": {env: "KUBE_PROXY_MODE=ipvs\nCLUSTER_IP_RANGE=fd00::/56", notes: []string{"CLUSTER_IP_RANGE: ", "KUBE_PROXY_MODE: "}},
		"labels and taints": {
			env:    "KUBE_NODE_LABELS=a=1,b=1\nKUBE_MASTER_NODE_LABELS=m=1\nKUBE_NON_MASTER_NODE_LABELS=b=2\nNODE_TAINTS=k=v:NoSchedule,k=v:NoExecute\nNODE_KUBELET_TEST_ARGS=--node-labels=c=3",
			master: options{"labels": "a=1 b=1 m=1 node-role.kubernetes.io/control-plane="},
			worker: options{"labels": "a=1 b=2 c=3", "register-with-taints": "k=v:NoExecute k=v:NoSchedule"},
		},
		"inner names": {
			env:    "DNS_DOMAIN=k.test\nFEATURE_GATES=A=true\nKUBE_FEATURE_GATES=B=true",
			master: options{"dns_domain": "k.test", "feature-gates": "B=true"},
			notes:  []string{"DNS_DOMAIN: taken as", "FEATURE_GATES: KUBE_FEATURE_GATES overrides"},
		},
		"audit": {
			env:    "ADVANCED_AUDIT_POLICY='apiVersion: audit.k8s.io/v1\nkind: Policy\nrules:\n- level: Request\n'\nADVANCED_AUDIT_LOG_MODE=batch\nADVANCED_AUDIT_BACKEND=log,webhook",
			master: options{"audit-policy": "apiVersion: audit.k8s.io/v1\nkind: Policy\nrules:\n- level: Request\n", "api-extra-args": "audit-log-mode=batch"},
			notes:  []string{"ADVANCED_AUDIT_BACKEND: "},
		},
		"audit with no policy": {env: "ENABLE_APISERVER_ADVANCED_AUDIT=true", master: options{"audit-policy": metadataPolicy}, notes: []string{"ADVANCED_AUDIT_POLICY: it is unset"}},
		"audit off":            {env: "ENABLE_APISERVER_ADVANCED_AUDIT=false\nADVANCED_AUDIT_LOG_MODE=batch", master: options{"audit-policy": silentPolicy}, notes: []string{"ADVANCED_AUDIT_LOG_MODE: "}},
		"the rest":             {env: "NODE_SIZE=big\nhome=$HOME\nREGISTER_MASTER=false", notes: []string{"NODE_SIZE: it describes", "REGISTER_MASTER: ", "home: it is not"}},
	} {
		t.Run(name, func(t *testing.T) {
			tr, err := translate(t, c.env)
			if err != nil {
				t.Fatal(err)
			}
			master, worker := applications(t, tr)
			if diff := cmp.Diff([]options{c.master, c.worker}, []options{master.Options, worker.Options}, cmpopts.EquateEmpty()); diff != "" {
				t.Error(diff)
			}
			if len(tr.Notes) != len(c.notes) {
				t.Fatalf("got the notes %q, want %q", tr.Notes, c.notes)
			}
			for i, note := range tr.Notes {
				if !strings.HasPrefix(note, c.notes[i]) || !strings.Contains(string(tr.Bundle), "#   "+note+"\n") {
					t.Errorf("got the note %q, want %q, also in\n%s", note, c.notes[i], tr.Bundle)
				}
			}
		})
	}
}

func TestFaults(t *testing.T) {
	for env, want := range map[string]string{
		"\nNUM_NODES=three":                "job.env:2: cannot translate NUM_NODES: give a whole number",
		"A='x\ny'\nif true; then":          "job.env:3: this is not NAME=VALUE",
		"A=1\nB=\"x\nC=1":                  "job.env:2: cannot read B: its quote never closes",
		"export A=1 NUM_NODES=2":           "job.env:1: cannot read A: a second variable",
		"A='x' B=1":                        "job.env:1: cannot read A: text follows",
		"NUM_NODES=$(nproc)":               "job.env:1: cannot translate NUM_NODES: only a shell",
		`KUBELET_TEST_ARGS="${A} --v=1"`:   "only a shell",
		"KUBELET_TEST_ARGS=--v=1 x":        "word 2 is not a flag",
		`KUBELET_TEST_ARGS=--x="a`:         "never closes",
		"KUBE_FEATURE_GATES=A=maybe":       "cannot translate KUBE_FEATURE_GATES",
		"NODE_TAINTS=a=b":                  "cannot translate NODE_TAINTS",
		"CLUSTER_IP_RANGE=10.0.0.0":        "not an address range",
		"CLUSTER_IP_RANGE=10.0.0.0/14":     "the job: option service-cidr of master: 10.0.0.0/16 overlaps",
		"ADVANCED_AUDIT_POLICY=everything": "cannot translate ADVANCED_AUDIT_POLICY",
		"A=\xff":                           "save it as UTF-8",
	} {
		if _, err := translate(t, env); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", env, err, want)
		}
	}
}

func TestEnvFileForms(t *testing.T) {
	for text, want := range map[string]string{
		"A=x  y # why":                "x  y",
		"\ufeff  export A = x#y\r\n":  "x#y",
		"# c\rA=old\rA=new\r":         "new",
		"\xff\xfeA\x00=\x00x\x00":     "x",
		`A="a \"b\" \$c \d" # why`:    `a "b" $c \d`,
		"A=\"a \\\nb\"":               "a b",
		"A='$(touch x) # \\\n`b`'\n ": "$(touch x) # \\\n`b`",
		`A=\[Serial\]$`:               `\[Serial\]$`,
	} {
		if job, err := fromFile(t, text); err != nil || len(job) != 1 || job["A"].value != want || job["A"].expands {
			t.Errorf("%q: got %+v, %v; want %q", text, job, err, want)
		}
	}
}

func TestProcessEnvironmentShowsOnlyKubeUpsNames(t *testing.T) {
	tr, err := Translate(FromEnviron([]string{
		"HOME=/hush", "KUBERNETES_SERVICE_HOST=hush", "KUBE_BEARER_TOKEN=hush", "KUBE_X\nY=hush", "APISERVER_TEST_ARGS=--etcd-servers=hush",
	}))
	if err != nil {
		t.Fatal(err)
	}
	if text := string(tr.Bundle); len(tr.Notes) != 2 || !strings.Contains(text, "KUBE_BEARER_TOKEN: ") || !strings.Contains(text, "--etcd-servers: ") || strings.Contains(text, "hush") {
		t.Errorf("got\n%s", text)
	}
}
