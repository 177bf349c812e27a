package debian

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestOwnSources(t *testing.T) {
	d, err := parseDistribution("ID=linuxmint\nVERSION_CODENAME=wilma\nUBUNTU_CODENAME=noble\n")
	mirrors := filepath.Join(t.TempDir(), "mirrors")
	if err := errors.Join(err, os.WriteFile(mirrors, []byte("# nearest first\nhttp://near.example/ubuntu\tpriority:1\n"), 0o600)); err != nil {
		t.Fatal(err)
	}
	const foreign = `LP-PPA-tools|/etc/apt/sources.list:3|http://ppa.example/|noble|main
$(ORIGIN)|/etc/apt/sources.list.d/vendor.list:1|http://vendor.example/|noble|main
Ubuntu|/etc/apt/sources.list:4|http://os.example/|noble-backports|main
Ubuntu|/etc/apt/sources.list:5|cdrom://Ubuntu/|noble|main
`
	own := "Ubuntu|/etc/apt/sources.list:1|http://os.example/|noble|main\n"
	got := d.ownSources(foreign + own + own + "$(ORIGIN)|/etc/apt/sources.list.d/ubuntu.sources:2|mirror+file:" + mirrors + "/|noble-security|main\n")
	const want = `deb [signed-by=/usr/share/keyrings/ubuntu-archive-keyring.gpg] http://os.example/ noble main
deb [signed-by=/usr/share/keyrings/ubuntu-archive-keyring.gpg] http://near.example/ubuntu noble-security main
`
	if got != want || d.ownSources(foreign) != "" {
		t.Errorf("got:\n%s", got)
	}
	_, err = parseDistribution("PRETTY_NAME=\"Fedora Linux\"\nID=fedora\n")
	if err == nil || !strings.Contains(err.Error(), `runs "Fedora Linux"`) {
		t.Errorf("the error is %v", err)
	}
}
