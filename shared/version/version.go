// Package version tells which build of Coven is running.
package version

// The Makefile has the linker set these.
var (
	// Version is what git calls the commit.
	Version = "devel"
	// Commit is its full hash.
	Commit = "unknown"
	// Payload is the ID of the payload that is published with a release. Only a
	// release's coven has it.
	Payload string
)

// IsRelease reports whether this is the coven of a release.
func IsRelease() bool { return Payload != "" }
