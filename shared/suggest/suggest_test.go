package suggest

import (
	"fmt"
	"strings"
	"testing"
)

func TestHint(t *testing.T) {
	options := []string{"service-cidr", "pod-cidr", "dns_domain", "register-with-taints"}
	for _, c := range []struct {
		word  string
		names []string
		want  string
	}{
		{"pod-cdir", options, `did you mean "pod-cidr"?`},
		{"DNS-Domain", options, `did you mean "dns_domain"?`},
		{"taints", options, `did you mean "register-with-taints"?`},
		{"cidr", options, "choose from dns_domain, pod-cidr, register-with-taints, service-cidr"},
		{"tset", []string{"test", "pause"}, `did you mean "test"?`},
		{"web-c", []string{"web-b", "web-a"}, `did you mean "web-a"?`},
		{"db", []string{"to", "e2e", "to"}, "choose from e2e, to"},
		{"", []string{"a"}, "choose from a"},
		{strings.Repeat("a", 1<<20), []string{"a"}, "choose from a"},
		{"x", nil, "there are none to choose from"},
	} {
		if got := Hint(c.word, c.names); got != c.want {
			t.Errorf("Hint(%.20q, %q) = %s, want %s", c.word, c.names, got, c.want)
		}
	}
}

func TestHintCutsLongLists(t *testing.T) {
	var names []string
	for i := range maxListed + 6 {
		names = append(names, fmt.Sprint("pool", i))
	}
	if got := Hint("zebra", names); !strings.HasSuffix(got, " and 6 more") {
		t.Errorf("got %s", got)
	}
}
