package relation

import (
	"flag"
	"fmt"
	"os"
	"testing"

	"coven/shared/ledger"
	"coven/test/sample"
)

// TestMain makes the property tests repeatable. -rapid.seed picks other cases.
func TestMain(m *testing.M) {
	for name, value := range map[string]string{"rapid.seed": "1", "rapid.checks": "50", "rapid.nofailfile": "true"} {
		if err := flag.Set(name, value); err != nil {
			fmt.Fprintln(os.Stderr, "cannot set a default:", err)
			os.Exit(2)
		}
	}
	os.Exit(m.Run())
}

func recordOf(g ledger.Grant, counter uint64) Record {
	return Record{Unit: g.Unit, Key: g.Key, Granted: g.Since, Counter: counter, Status: Status{State: Active}}
}

// signRecord signs as the record's rightful writer.
func signRecord(t sample.Tester, r Record) ledger.Signed {
	t.Helper()
	return signAs(t, r, r.Unit)
}

func signAs(t sample.Tester, r Record, signer ledger.Unit) ledger.Signed {
	t.Helper()
	s, err := r.Sign(sample.Public("model"), sample.Private(signer))
	sample.Check(t, err)
	return s
}

func storeOf(t sample.Tester, l ledger.Ledger) *Store {
	t.Helper()
	s, err := NewStore(sample.Public("model"), sample.Sign(t, l))
	sample.Check(t, err)
	return s
}

func held(s *Store) Batch { return s.Since(Digest{}) }
