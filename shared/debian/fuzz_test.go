package debian

import (
	"regexp"
	"strings"
	"testing"
)

func FuzzSources(f *testing.F) {
	f.Add("ID=linuxmint\nUBUNTU_CODENAME=noble\n", "Ubuntu|/etc/apt/sources.list:1|http://os.example/|noble|main\nPPA|a.list:1|http://ppa.example/|noble|main\n")
	f.Add("ID=debian\nVERSION_CODENAME=\"trixie\"\n", "$(ORIGIN)|debian.sources:2|http://a/|trixie|main\n|sources.list:1|https://b/|trixie-security|main\n")
	source := regexp.MustCompile(`^deb \[signed-by=/usr/share/keyrings/(debian|ubuntu)-archive-keyring\.gpg\] http.* (main|universe)\n$`)
	f.Fuzz(func(t *testing.T, release, targets string) {
		d, err := parseDistribution(release)
		// A made-up list of mirrors would be a file outside the test's folder.
		if err != nil || strings.Contains(targets, "mirror+file:") {
			return
		}
		list := d.ownSources(targets)
		if list != "" && !strings.Contains(list, " "+d.Codename+" main\n") || d.ownSources(targets+"\n"+targets) != list {
			t.Errorf("the sources of %v lack the release, or repeat:\n%s", d, list)
		}
		for line := range strings.Lines(list) {
			if !source.MatchString(line) {
				t.Errorf("%q is not held to the distribution's key", line)
			}
		}
	})
}
