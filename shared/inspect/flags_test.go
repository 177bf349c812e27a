package inspect

import (
	"fmt"
	"strings"
	"testing"
)

func TestFlagsAreReadAsTheProgramsReadThem(t *testing.T) {
	f := ParseFlags(strings.Fields("--config /a --profiling=false --profiling -enable-pprof=F --max_age=0x10 --plugins=a,b --plugins= --plugins=c --last"))
	got := fmt.Sprintf("%s %t %t %t %d %d %v %s",
		f.Value("config"), f.Bool("profiling", false), f.Bool("enable-pprof", true), f.Bool("other", true), f.Int("max-age", 0), f.Int("other", 7), f.List("plugins"), f.Value("last"))
	if want := "/a true false true 16 7 [a b c] true"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestOnlyKnownFlagsArePublic(t *testing.T) {
	if got := fmt.Sprint(ParseFlags([]string{"--manifest-url-header", "Authorization:hush", "--profiling=false", "--new-flag=hush"}).Public()); got != "[--profiling=false]" {
		t.Errorf("got %s", got)
	}
}
