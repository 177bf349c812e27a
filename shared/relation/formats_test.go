package relation

import (
	"errors"
	"testing"

	"coven/shared/host"
	"coven/shared/ledger"
	"coven/shared/spec"
	"coven/test/formats"
	"coven/test/sample"
)

func TestFormats(t *testing.T) {
	formats.Document[spec.Spec](t, "spec")
	formats.Document[ledger.Ledger](t, "ledger")
	formats.Document[Record](t, "record")
	formats.Document[ledger.Revision](t, "revision")
	formats.Document[ledger.Event](t, "event")
}

// The signatures hold what is signed, and how, to the first version.
func TestAFrozenLedgerAndRecordOpen(t *testing.T) {
	b, err := host.Load[Batch](formats.Path("signed-batch.json"))
	sample.Check(t, err)
	store, err := NewStore(sample.Public("model"), b.Ledger)
	sample.Check(t, err)
	sample.Check(t, errors.Join(store.Merge(b), store.Outdated()))
	v := store.View()
	sample.Check(t, v.Spec.Validate())
	if len(v.Grants) != 5 || v.Records["worker/0"].Status.State != Active {
		t.Errorf("got %+v", v)
	}
}
