// Package long holds the slow tests on real clusters. "make test-long" runs it.
package long
