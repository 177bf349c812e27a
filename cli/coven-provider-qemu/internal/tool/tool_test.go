package tool

import (
	"strings"
	"testing"
)

func TestNeedGivesTheCommand(t *testing.T) {
	t.Setenv("PATH", t.TempDir())
	err := Need(Img, Program{"/bin/sh", "dash"}, Mmdebstrap)
	if err == nil || !strings.HasSuffix(err.Error(), "apt-get install -y --no-install-recommends mmdebstrap qemu-utils") {
		t.Errorf("got %v", err)
	}
}
