package catalog

import "fmt"

// OptProfile is the name of the option that chooses the security defaults.
const OptProfile = "profile"

// Profile is a set of security defaults. An operator's own options win over it.
type Profile string

// The values of the profile option.
const (
	// NoProfile leaves Kubernetes as kubeadm configures it.
	NoProfile      Profile = "none"
	DefaultProfile Profile = "default"
	CISProfile     Profile = "cis"
)

// Hardens reports whether the defaults of DefaultProfile apply. CISProfile has them too.
func (p Profile) Hardens() bool { return p == DefaultProfile || p == CISProfile }

var profile = Option{
	Name: OptProfile,
	Description: "Security defaults, over which your other options win: default (all that breaks no conformant workload), " +
		"cis (also enforces Pod Security at baseline, the default seccomp profile and more) or none (as kubeadm leaves it).",
	Default: string(DefaultProfile),
	Before:  new(string(NoProfile)),
	parse:   into(parseProfile, func(s *Settings, v Profile) { s.Profile = v }),
}

func parseProfile(s string) (Profile, error) {
	p := Profile(s)
	if p != NoProfile && !p.Hardens() {
		return p, fmt.Errorf("%q is not a profile; give %s, %s or %s", s, DefaultProfile, CISProfile, NoProfile)
	}
	return p, nil
}

// MinTLSVersion is the oldest version of TLS that Kubernetes' programs take under a profile, as they write it.
const MinTLSVersion = "VersionTLS12"

// CipherSuites are those of TLS 1.2 that have forward secrecy and authenticated encryption.
// Those for RSA serve the certificates that a program signs itself, and an operator's own.
func CipherSuites() []string {
	return []string{
		"TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256", "TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384", "TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305_SHA256",
		"TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256", "TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384", "TLS_ECDHE_RSA_WITH_CHACHA20_POLY1305_SHA256",
	}
}
