package catalog

import (
	"net/netip"
	"time"

	"coven/templates/addon"
)

// Settings is the options of one application as typed values. The declaration of
// each option names its parser and its field here. An option that the role lacks
// is zero. Secret options have no field, because a spec holds only references to them.
type Settings struct {
	// The cluster's network and names.
	PodRanges, ServiceRanges Ranges
	NodeMaskSize             int
	DNSDomain                string
	Backend                  Backend
	NetworkPolicy            bool
	APIEndpoint              HostPort
	APIVIP                   netip.Addr
	ExtraSANs                []string
	AllowPublicAddresses     bool
	ExternalCloud            bool
	NoProxy                  []string

	// Profile reaches the control plane, the nodes and the add-ons.
	Profile Profile

	// The control plane.
	APIArgs, ControllerManagerArgs, SchedulerArgs, EtcdArgs []Flag
	FeatureGates, RuntimeConfig                             Switches
	EnableAdmission, DisableAdmission                       []string
	// AuditPolicy is JSON, so that a new comment or layout restarts nothing.
	AuditPolicy     string
	CertificateLife time.Duration
	AuthorityLife   time.Duration
	// EtcdQuota is in bytes, and zero if each master chooses its own.
	EtcdQuota        int64
	SnapshotInterval time.Duration
	SnapshotCount    int

	// The scheduled backups.
	BackupDestination Location
	BackupRecipients  Recipients
	BackupCA          string
	BackupInterval    time.Duration
	BackupCount       int

	// The add-ons.
	ProxyArgs    []Flag
	ProxyConfig  Mapping
	ProxyMode    ProxyMode
	HostNft      bool
	AddonPatches []addon.Patch
	Addons       AddonSettings

	// Storage.
	CephMonitors                       []string
	CephUser, CephPool, CephFileSystem string

	// The application's own nodes.
	Labels        map[string]string
	Taints        []Taint
	CRISocket     string
	Runtimes      Runtimes
	KubeletArgs   []Flag
	KubeletConfig Mapping
	Sysctls       map[string]string

	Access AccessSettings

	// Monitoring.
	MetricsReaders []string

	// Rollouts.
	HoldChanges    bool
	DrainTimeout   time.Duration
	MaxUnavailable Share
}

// parser validates an option's text and stores its value.
type parser func(s *Settings, text string) error

// into joins a parse function to a field of Settings. The result is stored even
// with an error: a stored spec that breaks a newer rule keeps the value that it ran with.
func into[T any](parse func(string) (T, error), store func(*Settings, T)) parser {
	return func(s *Settings, text string) error {
		value, err := parse(text)
		store(s, value)
		return err
	}
}

// secret only validates. Code that holds the secret's value calls the same parse function.
func secret[T any](parse func(string) (T, error)) parser {
	return into(parse, func(*Settings, T) {})
}

// Read parses a value of the option into its field of s. An error gives the cause and the fix.
func (o Option) Read(s *Settings, text string) error {
	if o.parse == nil {
		return nil
	}
	return o.parse(s, text)
}

// Check is Read for a caller that needs only the verdict.
func (o Option) Check(text string) error { return o.Read(new(Settings), text) }
