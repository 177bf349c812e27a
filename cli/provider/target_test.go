package provider

import (
	"testing"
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
