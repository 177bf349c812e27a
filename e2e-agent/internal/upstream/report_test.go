package upstream

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestOnlyAWholeRunWithAPassPasses(t *testing.T) {
	const setup, unselected = `<testcase name="[SynchronizedBeforeSuite]" status="passed"/>`, `<testcase name="[It] z" status="skipped"/>`
	suite := func(statuses ...string) string {
		cases := setup + unselected
		for i, status := range statuses {
			cases += fmt.Sprintf(`<testcase name="[It] test %d" status=%q/>`, i, status)
		}
		return "<testsuites><testsuite>" + cases + "</testsuite></testsuites>"
	}
	for _, c := range []struct {
		junit    string
		selected int
		exit     error
		want     string
	}{
		{suite("passed", "skipped"), 2, nil, "1 passed, 1 skipped: <nil>"},
		{suite(), 0, nil, "0 passed, 0 skipped: no test matched"},
		{suite("skipped"), 1, nil, "none of the 1 tests"},
		{suite("passed", "timedout", "panicked"), 3, nil, "2 failed: test 1; test 2"},
		{suite("passed"), 5, errors.New("signal: killed"), "1 passed, 4 skipped: the run was cut short"},
		{strings.Replace(suite("passed"), "passed", "failed", 1), 1, nil, "1 failed: [SynchronizedBeforeSuite]"},
		{strings.TrimSuffix(suite("passed"), "</testsuites>"), 1, nil, "cannot read"},
		{strings.Replace(suite("passed"), setup, `<properties><property name="DryRun" value="true"/></properties>`, 1), 1, nil, "0 passed, 1 skipped: this was a dry run"},
		{"", 1, nil, "cannot read"},
	} {
		junit, log := filepath.Join(t.TempDir(), "junit"), filepath.Join(t.TempDir(), "log")
		if err := errors.Join(os.WriteFile(junit, []byte(c.junit), 0o600), os.WriteFile(log, fmt.Appendf(nil, "Seed\n\nWill run %d of 7000 specs\n", c.selected), 0o600)); err != nil {
			t.Fatal(err)
		}
		r, err := readReport(junit, log)
		if err == nil {
			err = r.verdict(c.exit)
		}
		if got := fmt.Sprintf("%d passed, %d skipped: %v", r.Passed, r.Skipped(), err); !strings.Contains(got, c.want) {
			t.Errorf("got %q, want %q", got, c.want)
		}
	}
}
