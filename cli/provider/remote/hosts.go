package remote

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"slices"
	"strings"

	"coven/cli/provider/ssh"
	"coven/shared/suggest"
)

// Host is a machine that the operator has.
type Host struct {
	Target ssh.Target
	// App, if set, is the application that the host is kept for.
	App string
	// Address, if set, is the one of its addresses that the cluster uses.
	Address netip.Addr
}

const (
	keyApp     = "app"
	keyAddress = "address"
)

// ReadHosts reads a file with a host on each line, as
// [USER@]HOST[:PORT] [app=NAME] [address=IPV4]. The error has a line for each fault.
func ReadHosts(path string) ([]Host, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, fmt.Errorf("cannot read the hosts: %w", err)
	}
	var hosts []Host
	var faults []error
	text := strings.NewReplacer("\ufeff", "", "\r\n", "\n", "\r", "\n").Replace(string(data))
	if strings.ContainsRune(text, 0) {
		return nil, fmt.Errorf("%s is not UTF-8 text; save it as that", path)
	}
	for i, line := range strings.Split(text, "\n") {
		line, _, _ = strings.Cut(line, "#")
		words := strings.Fields(line)
		if len(words) == 0 {
			continue
		}
		h, err := parseHost(words)
		if err == nil && slices.ContainsFunc(hosts, func(other Host) bool { return other.Target.SameHost(h.Target) }) {
			err = fmt.Errorf("%s is listed twice; give each host one line", h.Target.Host)
		}
		if err != nil {
			faults = append(faults, fmt.Errorf("%s:%d: %w", path, i+1, err))
		} else {
			hosts = append(hosts, h)
		}
	}
	if hosts == nil && faults == nil {
		return nil, fmt.Errorf("%s lists no host; write one on each line, such as admin@10.0.0.5", path)
	}
	return hosts, errors.Join(faults[:min(len(faults), 20)]...)
}

func parseHost(words []string) (h Host, err error) {
	if h.Target, err = ssh.ParseTarget(strings.TrimPrefix(words[0], Placement)); err != nil {
		return h, err
	}
	seen := map[string]bool{}
	for _, word := range words[1:] {
		key, value, _ := strings.Cut(word, "=")
		switch {
		case value == "":
			return h, fmt.Errorf("%q is no setting; a line has one host, and then %s=NAME or %s=IPV4", word, keyApp, keyAddress)
		case seen[key]:
			return h, fmt.Errorf("%s is given twice; keep one", key)
		case key == keyApp:
			h.App = value
		case key != keyAddress:
			return h, fmt.Errorf("there is no setting %q; %s", key, suggest.Hint(key, []string{keyApp, keyAddress}))
		default:
			if h.Address, err = netip.ParseAddr(value); err != nil || !h.Address.Is4() {
				return h, fmt.Errorf("%q is not an IPv4 address; write one such as 10.0.0.5", value)
			}
		}
		seen[key] = true
	}
	return h, nil
}
