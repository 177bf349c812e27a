package network

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func writeFile(t *testing.T, path, content string) {
	t.Helper()
	must(t, os.MkdirAll(filepath.Dir(path), 0o700))
	must(t, os.WriteFile(path, []byte(content), 0o600))
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestPodsGetNameServersThatTheyReach(t *testing.T) {
	const (
		good  = "nameserver 192.0.2.53 # upstream\n"
		stub  = "nameserver 127.0.0.53\n"
		three = "nameserver 2001:db8::1\nnameserver 2001:db8::2\nnameserver fe80::1%eth0\n"
	)
	etc, resolved := Resolver{Path: "etc", Reachable: true}, Resolver{Path: "resolved", Reachable: true}
	for _, test := range []struct {
		etc, resolved string
		want          Resolver
	}{
		{"# nameserver 127.0.0.1\n" + good, good, etc},
		{good + three, "", etc},
		{stub, good, resolved},
		{good + "nameserver ::1\n", good, resolved},
		{"search example.com\n", good, resolved},
		{"", good, resolved},
		{three + good + "search example.com\n", "", Resolver{Text: good + "search example.com\n", Reachable: true}},
		{stub, three + good, Resolver{Text: good, Reachable: true}},
		{stub + good, "", Resolver{Text: good, Reachable: true}},
		{three, "", Resolver{Path: "etc"}},
		{"nameserver 0.0.0.0\n", "", Resolver{}},
		{stub, "nameserver 127.0.0.1\n", Resolver{}},
	} {
		if got := chooseResolver([]resolvConf{parseResolvConf("etc", test.etc), parseResolvConf("resolved", test.resolved)}, false); got != test.want {
			t.Errorf("%+v: got %+v", test, got)
		}
	}
}

func TestDualStackPodsFallBackOnIPv6NameServers(t *testing.T) {
	const four, six, linkLocal = "nameserver 192.0.2.53\n", "nameserver 2001:db8::1\n", "nameserver fe80::1%eth0\n"
	for text, want := range map[string]Resolver{
		six:                           {Path: "etc", Reachable: true},
		"nameserver ::1\n" + six:      {Text: six, Reachable: true},
		strings.Repeat(six, 3) + four: {Text: four, Reachable: true},
		linkLocal:                     {Path: "etc"},
	} {
		if got := chooseResolver([]resolvConf{parseResolvConf("etc", text)}, true); got != want {
			t.Errorf("%q: got %+v", text, got)
		}
	}
}
