// Package chaos puts a real cluster through a seeded random series of changes
// and faults. "make chaos" runs it.
package chaos
