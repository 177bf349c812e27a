package catalog

import (
	"fmt"
	"strings"
	"testing"
)

func reads[T any](t *testing.T, parse func(string) (T, error), cases map[string]string) {
	t.Helper()
	for text, want := range cases {
		if got, err := parse(text); err != nil || fmt.Sprint(got) != want {
			t.Errorf("%q: got %v, %v; want %s", text, got, err, want)
		}
	}
}

func TestOptionsAreReadAsPeopleWriteThem(t *testing.T) {
	reads(t, ParseFlags, map[string]string{
		"v=2  profiling\r\n":              "[--v=2 --profiling=true]",
		"\ufeff--v=2 --profiling --a=b=c": "[--v=2 --profiling=true --a=b=c]",
		`a="b c" d='' e=it's f=`:          "[--a=b c --d= --e=it's --f=]",
		"oidc_client_id=a_b sni=1 sni=2":  "[--oidc-client-id=a_b --sni=1 --sni=2]",
	})
	reads(t, ParseFeatureGates, map[string]string{"B=False, A=true C": "A=true,B=false,C=true"})
	reads(t, ParseRuntimeConfig, map[string]string{"batch/v2alpha1,api/alpha=false": "api/alpha=false,batch/v2alpha1=true"})
	reads(t, ParsePlugins, map[string]string{"B, A B": "[A B]"})
	reads(t, ParseBool, map[string]string{"True": "true", "yes": "true", "OFF": "false"})
	reads(t, ParseNoProxy, map[string]string{"A.test, .b.test *.c.test:443,10.0.0.0/8 ::1": "[a.test .b.test *.c.test:443 10.0.0.0/8 ::1]"})
	reads(t, ParseProxyURL, map[string]string{"proxy.test:3128\n": "http://proxy.test:3128", "": "", "http://u:p%40@[::1]:1/": "http://u:p%40@[::1]:1/"})
	reads(t, ParseFiles, map[string]string{"a.csv: 010\nb: |\n  x\nc: !!binary eQ==\n---\n": "map[a.csv:010 b:x\n c:y]", "b: |\n  x": "map[b:x\n]"})
	reads(t, ParseSysctls, map[string]string{
		"{kernel.shmmax: 18446744073692774399, net.ipv4.ip_forward: 1}": "map[kernel/shmmax:18446744073692774399]",
		"net.ipv4.conf.eth0/7.rp_filter: 2\nnet/ipv4/tcp_rmem: 1  2 3":  "map[net/ipv4/conf/eth0.7/rp_filter:2 net/ipv4/tcp_rmem:1 2 3]",
	})
	reads(t, func(s string) (string, error) {
		m, err := ParseKubeletConfig(s)
		return string(m.JSON()), err
	}, map[string]string{
		"\ufeff---\r\nkind: KubeletConfiguration\r\napiVersion: x\r\nmaxPods: 9\r\n": `{"maxPods":9}`,
		"{evictionHard: null, cgroupDriver: systemd}":                                `{"cgroupDriver":"systemd","evictionHard":null}`,
	})
	reads(t, func(s string) (list []string, _ error) {
		registries, err := ParseRegistries(s)
		for _, r := range registries {
			list = append(list, r.Host, r.URL, r.Password)
		}
		return list, err
	}, map[string]string{
		"[]": "[]",
		`[{"url": "R.test:5000/", "username": "u", "password": "p"}]`:        "[r.test:5000 https://r.test:5000 p]",
		"- {url: 'https://index.docker.io/v1/', username: u, password: 007}": "[docker.io https://registry-1.docker.io 007]",
		"- {host: '*', url: 'http://10.0.0.1', username: u, password: no}":   "[* http://10.0.0.1 no]",
	})
}

func TestBadOptionsAreRefusedWithTheReason(t *testing.T) {
	const secret = "hunter2"
	for _, c := range [][3]string{
		{OptAPIArgs, "--audit-log-format json", "write audit-log-format=json"},
		{OptAPIArgs, "v = 2", "is not a flag"},
		{OptAPIArgs, "v=2\u00a0profiling", "is not a flag"},
		{OptAPIArgs, `a="b c`, "does not close"},
		{OptAPIArgs, "--etcd_servers=x", "where it was founded"},
		{OptAPIArgs, "authorization-mode=Webhook,RBAC", "list both"},
		{OptAPIArgs, "anonymous-auth=false", "probes are anonymous"},
		{OptAPIArgs, "disable-admission-plugins=A,NodeRestriction", "leave them on"},
		{OptSchedulerArgs, "bind-address=192.0.2.1", "give that or 0.0.0.0"},
		{OptControllerManagerArgs, "cluster-cidr=10.0.0.0/8", "set by pod-cidr and service-cidr"},
		{OptEtcdArgs, "initial-cluster-state=new", "manages etcd's members"},
		{OptKubeletArgs, "cpu-manager-policy=static", "needs a drain"},
		{OptProxyArgs, "conntrack-min=1", "ignores the flag"},
		{OptKubeletConfig, "maxPods=3", "not a YAML mapping"},
		{OptKubeletConfig, "{maxPods: many}", "maxPods cannot be a YAML string"},
		{OptKubeletConfig, "{maxPods: 1, maxPods: 2}", "already set"},
		{OptKubeletConfig, "maxPods: 1\n---\nmaxPods: 2", "several YAML documents"},
		{OptKubeletConfig, "{logging: {verbose: 1}}", `unknown field "logging.verbose"`},
		{OptKubeletConfig, "{authentication: null}", "cannot take authentication:"},
		{OptKubeletConfig, "{authentication: {x509: {clientCAFile: /a}}}", "makes and renews"},
		{OptProxyConfig, "{mode: ipvs}", "nftables"},
		{OptProxyConfig, "{kind: KubeletConfiguration}", "give the fields of a KubeProxyConfiguration"},
		{OptFeatureGates, "A=maybe", "SomeFeature=true"},
		{OptFeatureGates, "A=true,A=false", "twice"},
		{OptDisableAdmission, "ValidatingAdmissionPolicy", "leave them on"},
		{"enable-metrics", "", "true or false"},
		{OptAuditPolicy, "/etc/policy.yaml", "not a YAML mapping"},
		{OptAuditPolicy, "{apiVersion: audit.k8s.io/v1, kind: Policy, rules: [{level: All}]}", "rule 1"},
		{OptAddonPatches, "- {kind: A, name: b, drop: true}", "with --- between them"},
		{OptSysctl, "vm.swappiness=1", "like {net.core.somaxconn: 8192}"},
		{OptSysctl, "{net/../../etc/passwd: 1}", "not the name"},
		{OptSysctl, "{net.//.//.etc: 1}", "not the name"},
		{OptSysctl, "{vm.swappiness: }", "no value"},
		{OptSysctl, "{net.ipv4.ip_forward: 0}", "needs it to be 1"},
		{OptNoProxy, "http://a.test", "no host, domain or range"},
		{OptHTTPProxy, "http://u:" + secret + "#@proxy.test", "percent-encoding"},
		{OptAuditWebhook, "token: " + secret, "not a kubeconfig"},
		{OptExtraFiles, secret, "line 1"},
		{OptExtraFiles, "a: *" + secret, "cannot read it"},
		{OptExtraFiles, "../" + secret + ": a", "no folder"},
		{OptRegistries, "[{url: r.test, " + secret + "}]", "line 1"},
		{OptRegistries, "[{url: 'https://u:" + secret + "@r.test'}]", "no user in it"},
		{OptRegistries, "[{url: r.test, password: " + secret + "}]", "both a username"},
		{OptRegistries, "[{url: r.test, host: ../" + secret + "}]", "its host"},
		{OptRegistries, "[{url: r.test, ca_file: /" + secret + "}]", "content of a PEM file"},
		{OptRegistries, "[{url: r.test, key_file: " + secret + "}]", "not a pair"},
		{OptRegistries, "[{url: r.test}, {url: 'https://r.test/'}]", "registry 2: an earlier one"},
	} {
		o, _ := master.Option(c[0])
		if err := o.Check(c[1]); err == nil || !strings.Contains(err.Error(), c[2]) || strings.Contains(err.Error(), secret) {
			t.Errorf("%s=%s: got %v, want %q", c[0], c[1], err, c[2])
		}
	}
}

func TestFlagsThatCovenDoesNotOwnPass(t *testing.T) {
	for option := range restrictedFlags {
		if o, _ := master.Option(option); o.Check("no-such-flag=1") != nil {
			t.Errorf("%s refuses a flag that only its program can judge", option)
		}
	}
	for option, value := range map[string]string{
		OptAPIArgs:       "authorization-mode=Node,RBAC,Webhook oidc-issuer-url=https://id.test audit-log-path=-",
		OptSchedulerArgs: "bind-address=0.0.0.0",
		OptEtcdArgs:      "listen-metrics-urls=http://0.0.0.0:2381",
		OptKubeletArgs:   "system-reserved=cpu=1,memory=1Gi",
	} {
		if _, err := parseAllowedFlags(value, restrictedFlags[option]); err != nil {
			t.Errorf("%s: %v", option, err)
		}
	}
}
