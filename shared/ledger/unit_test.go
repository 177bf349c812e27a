package ledger_test

import (
	"testing"

	"coven/shared/ledger"
)

func TestParseUnit(t *testing.T) {
	if u, err := ledger.ParseUnit("gpu-pool/12"); err != nil || u.App() != "gpu-pool" || u.Number() != 12 {
		t.Errorf("got %q, %v", u, err)
	}
	for _, bad := range []string{"", "worker", "worker/", "/0", "worker/-1", "worker/+1", "worker/01", "worker/0/1", "worker/x"} {
		if _, err := ledger.ParseUnit(bad); err == nil {
			t.Errorf("%q passed", bad)
		}
	}
}
