// Package wire is what the hook tools on a machine and the harness say to each
// other: one Request and one Reply, as JSON, on each TCP connection.
package wire

// SettingsPath is where a machine keeps its Settings.
const SettingsPath = "/var/lib/juju/harness.json"

// ToolPath is the program that all tools link to. Run by this name, it starts a hook.
const ToolPath = "/var/lib/juju/tools/jujuc"

// Settings tells a tool where it runs and whom to call.
type Settings struct {
	Address string
	Machine string
}

// Request is one run of a hook tool or of juju-exec.
type Request struct {
	Machine string
	// Context is JUJU_CONTEXT_ID, if the caller has a hook's environment.
	Context string
	Tool    string
	Args    []string
	// Files holds what earlier replies asked for.
	Files map[string]File
}

// File is a file's content, or why it cannot be read.
type File struct {
	Data  []byte
	Error string
}

// Reply is how a tool ends.
type Reply struct {
	// Need asks for the request again with this file, or with "-" for stdin.
	Need           string
	Stdout, Stderr []byte
	Code           int
}
