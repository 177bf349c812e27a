package ledger

// These are for tests that import test/sample, and so cannot be in this package.
const KeptReservations = keptReservations

var (
	CheckRoom      = checkRoom
	LastGoodMaster = lastGoodMaster
)
