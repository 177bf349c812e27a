package remote

import (
	"slices"
	"strings"
	"testing"

	"coven/cli/provider"
	"coven/test/fuzzing"
)

func FuzzHosts(f *testing.F) {
	f.Add("\ufeff# masters\r\nme@a:22\tapp=master address=10.0.0.1 # first\r\n\r\n  ssh:b\nme@corp@[fd00::1]:2222\n::1")
	f.Add("-oProxyCommand=x\na addr=1\nb\nB")
	f.Fuzz(func(t *testing.T, text string) {
		path := fuzzing.Put(t, "hosts", []byte(text))
		hosts, err := ReadHosts(path)
		if err != nil {
			if !strings.HasPrefix(err.Error(), path) {
				t.Errorf("the error does not say where: %v", err)
			}
			return
		}
		var written strings.Builder
		for _, h := range hosts {
			for _, word := range []string{h.Target.User, h.Target.Host} {
				if strings.HasPrefix(word, "-") || strings.ContainsAny(word, " \t\n'\"`$;&|<>(){}*?%\\/") {
					t.Errorf("ssh or a shell would misread %q", word)
				}
			}
			written.WriteString("\n" + provider.HostPrefix + h.Target.String())
			if h.App != "" {
				written.WriteString(" app=" + h.App)
			}
			if h.Address.IsValid() {
				written.WriteString(" address=" + h.Address.String())
			}
		}
		if again, err := ReadHosts(fuzzing.Put(t, "again", []byte(written.String()))); err != nil || !slices.Equal(again, hosts) {
			t.Errorf("%v come back as %v, %v", hosts, again, err)
		}
	})
}
