// Package extras tests the extra manifests and the extra runtimes on real machines.
package extras
