// Package charms tests the packed charms on real machines, through the harness
// that plays Juju.
package charms
