package catalog

import (
	"fmt"
	"strings"
	"testing"
)

// parseCase wants the printed value, or an error that contains fault.
type parseCase struct{ in, want, fault string }

func checkParser[T any](t *testing.T, parse func(string) (T, error), cases []parseCase) {
	t.Helper()
	for _, c := range cases {
		got, err := parse(c.in)
		switch {
		case c.fault != "" && (err == nil || !strings.Contains(err.Error(), c.fault)):
			t.Errorf("%q: got %v, %v; want an error with %q", c.in, got, err, c.fault)
		case c.fault == "" && (err != nil || fmt.Sprint(got) != c.want):
			t.Errorf("%q: got %v, %v; want %s", c.in, got, err, c.want)
		}
	}
}

func TestParseEndpoint(t *testing.T) {
	checkParser(t, ParseEndpoint, []parseCase{
		{in: "", want: ":0"},
		{in: "k8s.example.com", want: "k8s.example.com:6443"},
		{in: "k8s.example.com:443", want: "k8s.example.com:443"},
		{in: "192.0.2.1:8443", want: "192.0.2.1:8443"},
		{in: "2001:db8::1", want: "[2001:db8::1]:6443"},
		{in: "[2001:db8::1]:443", want: "[2001:db8::1]:443"},
		{in: "https://k8s.example.com", fault: "HOST:PORT"},
		{in: "[2001:db8::1]", want: "[2001:db8::1]:6443"},
		{in: "10.0.0.1.example", want: "10.0.0.1.example:6443"},
		{in: "k8s1", want: "k8s1:6443"},
		{in: "[2001:db8::1", fault: "HOST:PORT"},
		{in: "[k8s.example.com]", fault: "HOST:PORT"},
		{in: "[]", fault: "HOST:PORT"},
		{in: "10.0.0.999", fault: "HOST:PORT"},
		{in: "10.0.0.999:443", fault: "HOST:PORT"},
		{in: "10.0.1", fault: "HOST:PORT"},
		{in: "6443", fault: "HOST:PORT"},
		{in: ":443", fault: "HOST:PORT"},
		{in: "k8s:", fault: "HOST:PORT"},
		{in: "k8s:0", fault: "HOST:PORT"},
		{in: "k8s:65536", fault: "HOST:PORT"},
		{in: "fe80::1%eth0", fault: "HOST:PORT"},
		{in: "a b", fault: "HOST:PORT"},
	})
}

func TestParseSANs(t *testing.T) {
	checkParser(t, ParseSANs, []parseCase{
		{in: "", want: "[]"},
		{in: " a.example\n*.b.example\t192.0.2.1 2001:db8::1", want: "[a.example *.b.example 192.0.2.1 2001:db8::1]"},
		{in: "a.example,b.example", fault: "separate names with spaces"},
		{in: "*.10.0.0.1", fault: `"*.10.0.0.1"`},
		{in: "*.2001:db8::1", fault: `"*.2001:db8::1"`},
		{in: "10.0.0.999", fault: `"10.0.0.999"`},
		{in: "A.example", fault: "lower-case"},
		{in: "a.*.example", fault: `"a.*.example"`},
	})
}

func TestParseLabels(t *testing.T) {
	checkParser(t, ParseLabels, []parseCase{
		{in: "", want: "map[]"},
		{in: "tier=web  example.com/gpu=\nv=1.10", want: "map[example.com/gpu: tier:web v:1.10]"},
		{in: "tier", fault: "has no '='"},
		{in: "=web", fault: `label "=web"`},
		{in: "a=b,c=d", fault: `label "a=b,c=d"`},
		{in: "a=$(id)", fault: `label "a=$(id)"`},
		{in: "a=" + strings.Repeat("x", 64), fault: "63"},
		{in: "a=b a=c", fault: "given twice"},
	})
}

func TestParseTaints(t *testing.T) {
	checkParser(t, ParseTaints, []parseCase{
		{in: "", want: "[]"},
		{in: "gpu=yes:NoSchedule gpu:NoExecute", want: "[{gpu yes NoSchedule} {gpu  NoExecute}]"},
		{in: "example.com/a=:PreferNoSchedule", want: "[{example.com/a  PreferNoSchedule}]"},
		{in: "gpu=yes", fault: "no valid effect"},
		{in: "gpu:noschedule", fault: "no valid effect"},
		{in: ":NoSchedule", fault: `taint ":NoSchedule"`},
		{in: "a=b:NoSchedule a=c:NoSchedule", fault: "given twice"},
	})
}

func TestCheckedWords(t *testing.T) {
	checked := func(name string) func(string) (string, error) {
		option, _ := ForRole(Master).Option(name)
		return func(s string) (string, error) { return s, option.Check(s) }
	}
	checkParser(t, checked(OptDNSDomain), []parseCase{
		{in: "k8s.internal", want: "k8s.internal"},
		{in: "", fault: "not a DNS name"},
		{in: "cluster.local.", fault: "not a DNS name"},
		{in: "a\nb", fault: "not a DNS name"},
	})
	checkParser(t, checked(OptCNIBackend), []parseCase{
		{in: "host-gw", want: "host-gw"},
		{in: "none", want: "none"},
		{in: "calico", fault: "use vxlan, host-gw or none"},
	})
}
