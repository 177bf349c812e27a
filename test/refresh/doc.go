// Package refresh takes a cluster of the released Coven to this one, on real machines:
// through mixed agents, a restore of its backup, and the new defaults.
package refresh
