package provider

// Constraints are the least that a new machine must have. Zero leaves it to the provider.
type Constraints struct {
	// Arch is amd64 or arm64.
	Arch        string `json:"arch,omitempty"`
	Cores       uint64 `json:"cores,omitempty"`
	MemMiB      uint64 `json:"memMiB,omitempty"`
	RootDiskMiB uint64 `json:"rootDiskMiB,omitempty"`
	// Other holds the rest of Juju's constraints as they were written, such as instance-type.
	Other map[string]string `json:"other,omitempty"`
}
