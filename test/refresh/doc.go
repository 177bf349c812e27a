// Package refresh tests "coven refresh", and a cluster of mixed agents, on real machines.
package refresh
