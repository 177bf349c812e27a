package checks

import (
	"errors"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
)

func TestJUnit(t *testing.T) {
	got, err := Report{Results: []Result{
		{Name: "a", Duration: 1500 * time.Millisecond},
		{Name: "b", Duration: time.Second, Err: errors.New("<one>\ntwo")},
		{Name: "c", Skipped: "check b failed"},
	}}.JUnit()
	if err != nil {
		t.Fatal(err)
	}
	const want = `<?xml version="1.0" encoding="UTF-8"?>
<testsuites>
  <testsuite name="coven-e2e" tests="3" failures="1" skipped="1" time="2.500">
    <testcase name="a" classname="coven-e2e" time="1.500"></testcase>
    <testcase name="b" classname="coven-e2e" time="1.000">
      <failure message="&lt;one&gt; (and 1 more)">&lt;one&gt;&#xA;two</failure>
    </testcase>
    <testcase name="c" classname="coven-e2e" time="0.000">
      <skipped message="check b failed"></skipped>
    </testcase>
  </testsuite>
</testsuites>
`
	if diff := cmp.Diff(want, string(got)); diff != "" {
		t.Error(diff)
	}
}

func TestOnlyPassesMakeAPass(t *testing.T) {
	for _, report := range []Report{{}, {Results: []Result{{Name: "a"}, {Name: "b", Skipped: "why"}}}, Run(t.Context(), Config{})} {
		if report.Err() == nil {
			t.Errorf("%+v passes", report)
		}
	}
}
