package ssh

import (
	"errors"
	"os/exec"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func TestParseTarget(t *testing.T) {
	for text, want := range map[string]Target{
		"box": {Host: "box"}, "me@10.0.0.5:2222": {"me", "10.0.0.5", 2222}, "a@corp@box": {User: "a@corp", Host: "box"},
		"fd00::5": {Host: "fd00::5"}, "[fd00::5]": {Host: "fd00::5"}, "me@[fd00::5]:22": {"me", "fd00::5", 22},
	} {
		got, err := ParseTarget(text)
		again, _ := ParseTarget(got.String())
		if got != want || err != nil || again != want {
			t.Errorf("%s: got %+v, %v, and then %+v", text, got, err, again)
		}
	}
	for _, text := range []string{"", "@box", "me@", "-oProxyCommand=id", "-l@box", "box:0", "box:ssh", "box:70000", "a b", "$(id)", "me@box;id", "fe80::1%`id`"} {
		if got, err := ParseTarget(text); err == nil {
			t.Errorf("%q is taken, as %+v", text, got)
		}
	}
}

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
		err := explain(Target{Host: "box"}, c.printed, c.code)
		if !strings.Contains(err.Error(), c.want) || errors.Is(err, ErrUnreachable) != strings.Contains(c.want, "out of reach") {
			t.Errorf("got %v, want %s", err, c.want)
		}
	}
}
