// Package version tells which build of Coven is running.
package version

// Version is set by the linker in "make build".
var Version = "devel"
