// Package tutorial runs the commands of docs/tutorial.md on a real cluster. "make test-long" runs it.
package tutorial
