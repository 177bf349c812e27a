package ssh

import (
	"errors"
	"os/exec"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"coven/cli/provider"
)

func TestLineKeepsTextAsText(t *testing.T) {
	word := rapid.StringOf(rapid.SampledFrom([]rune("'\"\\$`!*;&|<>(){} \n\t~#é-a")))
	for seed := range 40 {
		args := rapid.SliceOfN(word, 1, 4).Example(seed)
		out, err := exec.CommandContext(t.Context(), "sh", "-c", line(append([]string{"printf", `%s\0`}, args...)...)).Output()
		if want := strings.Join(args, "\x00") + "\x00"; err != nil || string(out) != want {
			t.Fatalf("got %q, %v, want %q", out, err, want)
		}
	}
}

func TestExplain(t *testing.T) {
	for _, c := range []struct {
		printed, want string
		code          int
	}{
		{"@ WARNING: REMOTE HOST IDENTIFICATION HAS CHANGED! @\nOffending ED25519 key in /k:3\nHost key verification failed.\n", "changed (Offending ED25519 key in /k:3)", 255},
		{"Host key verification failed.\n", "--accept-new-host-keys", 255},
		{"me@box: Permission denied (publickey).\n", "give ssh-agent a key", 255},
		{"This account is currently not available.\n", "runs no command", 1},
		{"ssh: connect to host box port 22: No route to host\n", "out of reach: ssh: connect", 255},
	} {
		err := explain(provider.Target{Host: "box"}, c.printed, c.code)
		if !strings.Contains(err.Error(), c.want) || errors.Is(err, provider.ErrUnreachable) != strings.Contains(c.want, "out of reach") {
			t.Errorf("got %v, want %s", err, c.want)
		}
	}
}
