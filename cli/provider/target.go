package provider

import (
	"fmt"
	"net"
	"net/netip"
	"regexp"
	"strconv"
	"strings"
)

// A name that starts with '-' would be an option, and a ProxyCommand may put
// these into a shell line.
var (
	hostPattern = regexp.MustCompile(`^\w[\w.+-]*$`)
	userPattern = regexp.MustCompile(`^\w[\w.@+-]*$`)
)

// Target is whom to log in as, and where. ssh's configuration fills in what is unset.
type Target struct {
	User string `json:"user,omitempty"`
	Host string `json:"host"`
	Port uint16 `json:"port,omitempty"`
}

// ParseTarget reads [USER@]HOST[:PORT].
func ParseTarget(text string) (t Target, err error) {
	t.Host = text
	if at := strings.LastIndex(text, "@"); at > 0 {
		t.User, t.Host = text[:at], text[at+1:]
	}
	if host, port, err := net.SplitHostPort(t.Host); err == nil {
		n, err := strconv.ParseUint(port, 10, 16)
		if err != nil || n == 0 {
			return t, fmt.Errorf("%q has no valid port; write [USER@]HOST[:PORT], such as admin@10.0.0.5", text)
		}
		t.Host, t.Port = host, uint16(n)
	} else if strings.HasPrefix(t.Host, "[") && strings.HasSuffix(t.Host, "]") {
		t.Host = t.Host[1 : len(t.Host)-1]
	}
	if t.Check() != nil {
		return t, fmt.Errorf("%q is not a host; write [USER@]HOST[:PORT], such as admin@10.0.0.5", text)
	}
	return t, nil
}

// Check refuses a name that ssh could take for something else.
func (t Target) Check() error {
	if address, err := netip.ParseAddr(t.Host); (err != nil || address.Zone() != "") && !hostPattern.MatchString(t.Host) {
		return fmt.Errorf("%q is not a host's name or address", t.Host)
	}
	if t.User != "" && !userPattern.MatchString(t.User) {
		return fmt.Errorf("%q is not a user's name", t.User)
	}
	return nil
}

func (t Target) String() string {
	text := t.Host
	if t.Port != 0 {
		text = net.JoinHostPort(t.Host, strconv.Itoa(int(t.Port)))
	}
	if t.User != "" {
		text = t.User + "@" + text
	}
	return text
}

// SameHost reports whether both name one machine in the same words, whoever logs in.
func (t Target) SameHost(other Target) bool {
	return strings.EqualFold(t.Host, other.Host) && t.Port == other.Port
}

// CheckHostname refuses a name that a new machine cannot have.
func CheckHostname(name string) error {
	if !hostnamePattern.MatchString(name) {
		return fmt.Errorf("%q is not a hostname: use up to 64 letters, digits, dots and hyphens", name)
	}
	return nil
}

var hostnamePattern = regexp.MustCompile(`^[a-zA-Z0-9]([a-zA-Z0-9.-]{0,62}[a-zA-Z0-9])?$`)
