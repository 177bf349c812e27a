package relation

import (
	"errors"
	"testing"

	"coven/shared/host"
	"coven/shared/spec"
	"coven/test/formats"
)

func TestFormats(t *testing.T) {
	formats.Document[spec.Spec](t, "spec")
	formats.Document[Ledger](t, "ledger")
	formats.Document[Record](t, "record")
	formats.Document[Revision](t, "revision")
}

// The signatures hold what is signed, and how, to the first version.
func TestAFrozenLedgerAndRecordOpen(t *testing.T) {
	b, err := host.Load[Batch](formats.Path("signed-batch.json"))
	check(t, err)
	store, err := NewStore(public("model"), b.Ledger)
	check(t, err)
	check(t, errors.Join(store.Merge(b), store.Outdated()))
	v := store.View()
	check(t, v.Spec.Validate())
	if len(v.Grants) != 5 || v.Records["worker/0"].Status.State != Active {
		t.Errorf("got %+v", v)
	}
}
