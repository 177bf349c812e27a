// Package cluster tests Coven on real clusters. "make test" runs it.
package cluster
