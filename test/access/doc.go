// Package access tests on real clusters that users, operators and units get their rights, and lose them.
package access
