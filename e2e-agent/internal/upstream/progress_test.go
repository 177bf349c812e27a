package upstream

import (
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
)

func TestProgressIsReadFromOneProcessOrSeveral(t *testing.T) {
	for _, lines := range [][]string{
		{divider, "first", "a.go:1", "  • [1.0 seconds]", strings.Repeat("x", 3*maxLine), "• [1.5 seconds]", divider, "second", "• [FAILED] [2.0 seconds]", "second, again"},
		{divider, "[SynchronizedBeforeSuite] PASSED [0.1 seconds]", divider, "• [1.5 seconds]", "first", divider, "• [FAILED] [2.0 seconds]", "second"},
	} {
		var got []string
		progress := &progressParser{report: func(p Progress) { got = append(got, fmt.Sprint(p)) }}
		if _, err := io.Copy(progress, iotest.HalfReader(strings.NewReader("Will run 2 of 9 specs\n"+strings.Join(lines, "\n")+"\n"))); err != nil {
			t.Fatal(err)
		}
		if want := []string{"{passed: first 1 0 2}", "{FAILED: second 1 1 2}"}; !slices.Equal(got, want) {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
