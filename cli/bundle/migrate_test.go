package bundle

import (
	"fmt"
	"strings"
	"testing"

	"coven/shared/catalog"
)

// charmedBundle has one application on each of lines 2 to 8, and relations from 10.
const charmedBundle = `applications:
  plane: {charm: kubernetes-control-plane, num_units: 2}
  pool: {charm: kubernetes-worker, num_units: 2}
  store: {charm: etcd, num_units: 3}
  ca: {charm: easyrsa, num_units: 1}
  front: {charm: kubeapi-load-balancer, num_units: 1}
  net: {charm: calico}
  runtime: {charm: containerd}
relations:
  - [pool:kube-control, plane:kube-control]
  - [store:db, plane:etcd]
  - [ca, plane]
  - [ca:client, store]
  - [front:lb-consumers, plane:loadbalancer-internal]
  - [net:cni, pool:cni]
  - [runtime, pool:container-runtime]
`

const charmedMachines = "plane plane plane pool pool"

func TestCharmedBundle(t *testing.T) {
	b := mustRead(t, charmedBundle)
	if layout(b) != charmedMachines || len(b.Warnings) > 0 || b.Migration.NeedlessRelations != 6 || len(b.Migration.Applications) != 7 {
		t.Errorf("machines %q, warnings %q, report %+v", layout(b), b.Warnings, b.Migration)
	}
	if len(b.Spec.Applications) != 2 || b.Spec.MasterApp() != "plane" || !b.Spec.Controlled("pool") || b.Spec.Validate() != nil {
		t.Errorf("spec %+v", b.Spec)
	}
	if own := mustRead(t, core); own.Migration != nil {
		t.Errorf("Coven's own bundle has the report %+v", own.Migration)
	}
}

func TestCharmedMachines(t *testing.T) {
	const two = "machines: {0: , 1: }\n"
	for name, c := range map[string]struct {
		overlay, want string
		warnings      []string
	}{
		"old name":       {overlay: set("plane: {charm: kubernetes-master}"), want: charmedMachines},
		"old store":      {overlay: set("plane: {charm: 'cs:~team/focal/kubernetes-master-12'}", "net: {charm: 'cs:flannel'}"), want: charmedMachines},
		"half moved":     {overlay: set("plane: {charm: coven-master}"), want: charmedMachines},
		"etcd's count":   {overlay: set("plane: {num_units: 1}", "store: {num_units: 5}"), want: "plane plane " + charmedMachines},
		"two over one":   {overlay: set("store: {num_units: 1}"), want: charmedMachines},
		"four over none": {overlay: set("plane: {num_units: 4}", "store:"), want: "plane plane " + charmedMachines},
		"Coven's two":    {overlay: set("plane: {charm: coven-master}", "store:"), want: "plane plane pool pool"},
		"shared machine": {
			overlay: set("plane: {num_units: 1, to: [0]}", "store: {num_units: 1, to: [0]}", "ca: {to: ['lxd:0']}", "pool: {num_units: 1, to: [1]}") + two,
			want:    "plane pool",
		},
		"placed masters grow": {overlay: set("plane: {to: [0, 1]}", "store: {to: ['lxd:plane']}") + two, want: charmedMachines},
		"beside built-in": {
			overlay: set("plane: {to: [store]}", "check: {charm: kubernetes-e2e, num_units: 1, to: [store/1]}") + "relations: [[check, plane], [check, ca]]",
			want:    "plane plane+check plane pool pool",
		},
		"idle machine": {overlay: set("ca: {to: [0]}", "pool: {to: [1, new]}") + two, want: charmedMachines, warnings: []string{"o1.yaml:4: machine 0 is not made"}},
	} {
		t.Run(name, func(t *testing.T) {
			b := mustRead(t, charmedBundle, c.overlay)
			if layout(b) != c.want {
				t.Errorf("got %q, want %q", layout(b), c.want)
			}
			checkLines(t, b.Warnings, c.warnings)
		})
	}
}

func TestCharmedOptions(t *testing.T) {
	for _, c := range []struct{ overlay, option, want string }{
		{"", catalog.OptPodCIDR, "192.168.0.0/16"},
		{set("net: {charm: flannel}"), catalog.OptPodCIDR, "10.1.0.0/16"},
		{set("net: {options: {cidr: 10.7.0.0/16}}"), catalog.OptPodCIDR, "10.7.0.0/16"},
		{set("plane: {options: {pod-cidr: 10.8.0.0/16}}"), catalog.OptPodCIDR, "10.8.0.0/16"},
		{set("plane: {charm: coven-master, options: {pod-cidr: 10.8.0.0/16}}"), catalog.OptPodCIDR, "10.8.0.0/16"},
		{set("plane: {charm: coven-master}"), catalog.OptPodCIDR, "192.168.0.0/16"},
		{set("plane: {options: {dns_domain: no}}"), catalog.OptDNSDomain, "no"},
		{set("plane: {options: {register-with-taints: ''}}"), catalog.OptTaints, ""},
		{set("plane: {options: {extra_sans: b.test}}", "front: {options: {extra_sans: a.test b.test}}"), catalog.OptExtraSANs, "a.test b.test"},
		{set("plane: {options: {loadbalancer-ips: 192.0.2.9 192.0.2.1}}"), catalog.OptAPIEndpoint, "192.0.2.9"},
		{set("front: {options: {loadbalancer-ips: 192.0.2.9 192.0.2.1}}"), catalog.OptExtraSANs, "192.0.2.9 192.0.2.1"},
		{set("net: {options: {vxlan: CrossSubnet}}"), catalog.OptCNIBackend, "vxlan"},
		{set("net: {options: {vxlan: Never}}"), catalog.OptCNIBackend, "host-gw"},
		{set("net: {options: {vxlan: Never, ipip: Always}}"), catalog.OptCNIBackend, "vxlan"},
		{set("plane: {options: {ignore-missing-cni: True}}"), catalog.OptCNIBackend, "vxlan"},
		{set("plane: {options: {ignore-missing-cni: 'Yes'}}", "net:"), catalog.OptCNIBackend, "none"},
		{"", catalog.OptServiceCIDR, "10.152.183.0/24"},
		{"", "enable-metrics", "true"},
		{set("plane: {options: {enable-metrics: False}}"), "enable-metrics", "false"},
		{set("plane: {options: {api-extra-args: v=2 profiling}}"), catalog.OptAPIArgs, "v=2 profiling"},
		{set("plane: {options: {sysctl: '{vm.swappiness: 1}'}}", "pool: {options: {sysctl: '{}'}}"), catalog.OptSysctl, "{vm.swappiness: 1}"},
		{set("plane: {options: {proxy-extra-config: '{}'}}", "pool: {options: {proxy-extra-config: '{oomScoreAdj: 1}'}}"), catalog.OptProxyConfig, "{oomScoreAdj: 1}"},
		{set("runtime: {options: {https_proxy: 'http://proxy.test:3128'}}"), catalog.OptHTTPSProxy, "http://proxy.test:3128"},
		{set(`runtime: {options: {custom_registries: '[{"url": "r.test"}]'}}`), catalog.OptRegistries, `[{"url": "r.test"}]`},
	} {
		if got := mustRead(t, charmedBundle, c.overlay).Spec.Applications["plane"].Options[c.option]; got != c.want {
			t.Errorf("%s%s is %q, want %q", c.overlay, c.option, got, c.want)
		}
	}
}

func TestCharmedDualStack(t *testing.T) {
	const pods, services = "192.168.0.0/16,fd00:1::/112", "10.152.183.0/24,fd00:2::/112"
	for overlay, reordered := range map[string]bool{
		set("net: {options: {cidr: '"+pods+"'}}", "plane: {options: {service-cidr: '"+services+"'}}"):                                     false,
		set("net: {options: {cidr: 'fd00:1::/112, 192.168.0.0/16'}}", "plane: {options: {service-cidr: 'FD00:2::/112,10.152.183.0/24'}}"): true,
	} {
		b := mustRead(t, charmedBundle, overlay)
		if c := b.Spec.Cluster(); c.PodRanges.String() != pods || c.ServiceRanges.String() != services || c.MaxNodes() != 256 {
			t.Errorf("%s: got %+v", overlay, c)
		}
		report := fmt.Sprint(*b.Migration)
		for _, o := range b.Migration.Options {
			report += o.Becomes
		}
		if strings.Contains(report, "with IPv4 first") != reordered || strings.Contains(report, "IPv6 as the preferred") != reordered {
			t.Errorf("%s: the report is %s", overlay, report)
		}
	}
}

// badMigrations are faults in an overlay of charmedBundle.
var badMigrations = map[string][2]string{
	"Ceph":             {set("osd:", "  charm: ceph-osd", "  num_units: 3") + "relations: [[osd:x, plane:ceph-client]]", "o1.yaml:3: remove application osd, and set ceph-monitors, ceph-user and ceph-key"},
	"cloud":            {set("aws: {charm: 'cs:~team/aws-integrator'}") + "relations: [[aws, store]]", "o1.yaml:2: no cloud integration"},
	"Vault":            {set("ca: {charm: vault, options: {a: b}}"), "o1.yaml:2: from Vault"},
	"other network":    {set("net: {charm: cilium}"), "o1.yaml:2: set cni-backend to none"},
	"unknown charm":    {set("db: {charm: redis}"), "o1.yaml:2: remove application db"},
	"misspelt charm":   {set("plane: {charm: kubernetes-controlplane}"), `o1.yaml:2: did you mean "kubernetes-control-plane"?`},
	"two networks":     {set("other: {charm: flannel}"), "o1.yaml:2: net is another"},
	"no control plane": {"\n" + set("plane:"), "o1.yaml:2: no application runs the control plane"},
	"no unit":          {set("plane:", "  num_units: 0"), "o1.yaml:3: control plane needs one"},
	"refused option":   {set("net:", "  options:", "    global-bgp-peers: '[{address: 192.0.2.1}]'"), "o1.yaml:4: option global-bgp-peers of net: Coven's pod network speaks no BGP; remove"},
	"refused value":    {set("net: {options: {nat-outgoing: off}}"), "o1.yaml:2: masquerades"},
	"misspelt option":  {set("pool: {options: {ingres: false}}"), `o1.yaml:2: did you mean "ingress"?`},
	"unknown option":   {set("store: {options: {labels: a=b}}"), "o1.yaml:2: etcd has no such option that Coven knows; remove it"},
	"boolean":          {set("pool: {options: {ingress: maybe}}"), "o1.yaml:2: true or false"},
	"mode":             {set("net: {options: {vxlan: Often}}"), "o1.yaml:2: write Always"},
	"value":            {set("net:", "  options:", "    cidr: 10.7.0.1/16"), "o1.yaml:4: option cidr of net: \"10.7.0.1/16\" does not start"},
	"half dual stack":  {set("net: {options: {cidr: '10.7.0.0/16,fd07::/112'}}"), "o1.yaml:2: dual stack needs both"},
	"IPv6 only":        {set("net: {options: {cidr: 'fd07::/112'}}"), "o1.yaml:2: no IPv6-only cluster"},
	"overlap":          {set("net:", "  options:", "    cidr: 10.152.0.0/16"), "o1.yaml:4: overlaps"},
	"set twice":        {set("net: {options: {cidr: 10.7.0.0/16}}", "plane: {options: {pod-cidr: 10.8.0.0/16}}"), "o1.yaml:3: option cidr of net sets that to something else"},
	"two kube-proxies": {set("plane: {options: {proxy-extra-args: v=1}}", "pool: {options: {proxy-extra-args: v=2}}"), "o1.yaml:3: sets that to something else"},
	"owned flag":       {set("plane: {options: {api-extra-args: etcd-prefix=/x}}"), "o1.yaml:2: cannot take etcd-prefix"},
	"YAML, not text":   {set("pool: {options: {sysctl: {vm.swappiness: 1}}}"), `o1.yaml:2: under "sysctl: |"`},
	"endpoint":         {"relations:\n- [store:bd, net]", `o1.yaml:2: did you mean "db"?`},
	"binding":          {set("store: {bindings: {'': a, prometheus: b, clustr: c}}"), `o1.yaml:2: did you mean "cluster"?`},
	"unfit":            {"relations:\n- [plane:ceph-client, store:db]", "o1.yaml:2: neither provides"},
	"two requirers":    {"relations:\n- [plane:certificates, pool:certificates]", "o1.yaml:2: neither provides"},
	"relation's app":   {"relations:\n- [store, plan]", `o1.yaml:2: did you mean "plane"?`},
	"built-in's place": {set("ca: {to: ['lxd:4']}"), "o1.yaml:2: no machine 4"},
	"container":        {set("plane: {to: ['lxd:new']}"), "o1.yaml:2: or write new"},
	"grown and shared": {set("plane:", "  to: [0]") + "machines: {0: }", "o1.yaml:3: plane/0 and plane/1 would share"},
}

func TestCharmedFaults(t *testing.T) {
	for name, c := range badMigrations {
		t.Run(name, func(t *testing.T) { checkFaults(t, []string{charmedBundle, c[0]}, c[1]) })
	}
}

func TestOverlayWithOldApplicationName(t *testing.T) {
	renamed := strings.NewReplacer("plane:", "kubernetes-control-plane:", "plane]", "kubernetes-control-plane]", "pool", "kubernetes-worker").Replace(charmedBundle)
	const want = `did you mean "kubernetes-control-plane"?`
	checkFaults(t, []string{renamed, set("kubernetes-master: {num_units: 3}") + "---\n"}, "o1.yaml:2: "+want)
	checkFaults(t, []string{renamed, "relations: [[net, kubernetes-master]]"}, "o1.yaml:1: "+want)
}

func TestSecretValuesAreNotRepeated(t *testing.T) {
	b := mustRead(t, charmedBundle, set("pool: {options: {ingress-default-ssl-key: hunter2}}"))
	_, err := read(t, charmedBundle, set("runtime: {options: {custom_registries: hunter2, pasword: hunter2}}"))
	if told := fmt.Sprint(b.Migration, b.Spec, err); err == nil || strings.Contains(told, "hunter2") {
		t.Error(told)
	}
}
