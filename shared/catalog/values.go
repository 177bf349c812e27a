package catalog

import (
	"fmt"
	"net" //nolint:depguard // It only splits and joins HOST:PORT.
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/api/validate/content"
)

// APIServerPort is where every master serves the Kubernetes API.
const APIServerPort = 6443

func parseDomain(s string) (string, error) {
	if len(content.IsDNS1123Subdomain(s)) > 0 {
		return s, fmt.Errorf("%q is not a DNS name; use lower-case letters, digits, '-' and '.'", s)
	}
	return s, nil
}

func parseBackend(s string) (Backend, error) {
	if !slices.Contains([]Backend{VXLAN, HostGateway, NoBackend}, Backend(s)) {
		return Backend(s), fmt.Errorf("%q is not a backend; use %s, %s or %s", s, VXLAN, HostGateway, NoBackend)
	}
	return Backend(s), nil
}

func isAddress(s string) bool {
	a, err := netip.ParseAddr(s)
	return err == nil && a.Zone() == ""
}

// isHostName refuses a last label of digits alone, which is a mistyped address.
func isHostName(s string) bool {
	last := s[strings.LastIndexByte(s, '.')+1:]
	return len(content.IsDNS1123Subdomain(s)) == 0 && strings.Trim(last, "0123456789") != ""
}

// HostPort is where a server is reached. The zero value means none.
type HostPort struct {
	Host string
	Port uint16
}

func (h HostPort) String() string { return net.JoinHostPort(h.Host, strconv.Itoa(int(h.Port))) }

// ParseEndpoint reads the api-endpoint option.
func ParseEndpoint(s string) (HostPort, error) {
	if s == "" {
		return HostPort{}, nil
	}
	host, port, err := net.SplitHostPort(s)
	if err != nil {
		host, port = s, strconv.Itoa(APIServerPort)
		if strings.HasPrefix(s, "[") && strings.HasSuffix(s, "]") && strings.Contains(s, ":") {
			host = s[1 : len(s)-1]
		}
	}
	n, err := strconv.ParseUint(port, 10, 16)
	if err != nil || n == 0 || !isAddress(host) && !isHostName(host) {
		return HostPort{}, fmt.Errorf("%q is not an endpoint; write HOST or HOST:PORT, like k8s.example.com:6443", s)
	}
	return HostPort{Host: host, Port: uint16(n)}, nil
}

// ParseSANs reads the extra-sans option.
func ParseSANs(s string) ([]string, error) {
	names := strings.Fields(s)
	for _, name := range names {
		if !isAddress(name) && !isHostName(strings.TrimPrefix(name, "*.")) {
			return nil, fmt.Errorf("%q is neither a lower-case DNS name nor an address; separate names with spaces", name)
		}
	}
	return names, nil
}

// ParseLabels reads the labels option.
func ParseLabels(s string) (map[string]string, error) {
	labels := map[string]string{}
	for _, field := range strings.Fields(s) {
		key, value, ok := strings.Cut(field, "=")
		if !ok {
			return nil, fmt.Errorf("label %q has no '='; write KEY=VALUE, separated by spaces", field)
		}
		if err := checkLabel(key, value); err != nil {
			return nil, fmt.Errorf("label %q: %w", field, err)
		}
		if _, twice := labels[key]; twice {
			return nil, fmt.Errorf("label %q is given twice; keep one", key)
		}
		labels[key] = value
	}
	return labels, nil
}

func checkLabel(key, value string) error {
	if problems := append(content.IsLabelKey(key), content.IsLabelValue(value)...); len(problems) > 0 {
		cause, _, _ := strings.Cut(problems[0], " (e.g.")
		return fmt.Errorf("%s", cause)
	}
	return nil
}

// UnmarkedTaint is the one that every kubelet registers with. A master takes it
// off as it sets the options' taints, so no pod comes too early, and a change of
// those restarts no kubelet.
const UnmarkedTaint = "coven/unmarked"

// Taint keeps pods that do not tolerate it off a node.
type Taint struct {
	Key    string `json:"key"`
	Value  string `json:"value,omitempty"`
	Effect string `json:"effect"`
}

// ParseTaints reads the register-with-taints option.
func ParseTaints(s string) ([]Taint, error) {
	var taints []Taint
	for _, field := range strings.Fields(s) {
		label, effect, _ := strings.Cut(field, ":")
		if !slices.Contains([]string{"NoSchedule", "PreferNoSchedule", "NoExecute"}, effect) {
			return nil, fmt.Errorf("taint %q has no valid effect; end it with :NoSchedule, :PreferNoSchedule or :NoExecute", field)
		}
		key, value, _ := strings.Cut(label, "=")
		if err := checkLabel(key, value); err != nil {
			return nil, fmt.Errorf("taint %q: %w", field, err)
		}
		if key == UnmarkedTaint {
			return nil, fmt.Errorf("taint %s is Coven's own; choose another key", key)
		}
		if slices.ContainsFunc(taints, func(t Taint) bool { return t.Key == key && t.Effect == effect }) {
			return nil, fmt.Errorf("taint %s:%s is given twice; keep one", key, effect)
		}
		taints = append(taints, Taint{Key: key, Value: value, Effect: effect})
	}
	return taints, nil
}
