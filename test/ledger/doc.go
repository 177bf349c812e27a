// Package ledger tests, on real machines, that the ledger survives damaged files, full
// disks, large options and a master that goes back in time, and gives away no secret.
package ledger
