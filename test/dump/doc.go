// Package dump tests "coven dump" and the dump action on a real cluster.
package dump
