package ledger

import "errors"

// Latest picks the ledger that the next change starts from: l, which etcd holds, or one
// that was known before etcd was read. Only committed ledgers are ever signed, so if
// the known one is newer, etcd has gone back in time, as when a machine is reverted.
func Latest(l Ledger, known Ledger) (Ledger, error) {
	switch {
	case known.Version.Compare(l.Version) <= 0:
		return l, nil
	case known.Cluster != l.Cluster:
		return l, errors.New("this master's etcd holds the data from before the last restore")
	}
	return known, known.Understood()
}
