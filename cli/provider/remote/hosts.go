package remote

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"slices"
	"strings"

	"coven/cli/provider"
	"coven/shared/suggest"
	"coven/shared/text"
)

const (
	keyApp     = "app"
	keyAddress = "address"
)

// ReadHosts reads a file with a host on each line, as
// [USER@]HOST[:PORT] [app=NAME] [address=IPV4]. The error has a line for each fault.
func ReadHosts(path string) ([]provider.Host, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, fmt.Errorf("cannot read the hosts: %w", err)
	}
	defer file.Close()
	content, err := text.Read(file)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	var hosts []provider.Host
	var faults []error
	for i, line := range strings.Split(content, "\n") {
		line, _, _ = strings.Cut(line, "#")
		words := strings.Fields(line)
		if len(words) == 0 {
			continue
		}
		h, err := parseHost(words)
		if err == nil && slices.ContainsFunc(hosts, func(other provider.Host) bool { return other.Target.SameHost(h.Target) }) {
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

// isHeading reports whether a word heads a group of hosts, as in Ansible's
// inventories. An address may be in brackets too.
func isHeading(word string) bool {
	_, notAddress := netip.ParseAddr(strings.Trim(word, "[]"))
	return strings.HasPrefix(word, "[") && strings.HasSuffix(word, "]") && notAddress != nil
}

func parseHost(words []string) (h provider.Host, err error) {
	if isHeading(words[0]) {
		return h, fmt.Errorf("%q heads a group, and a hosts file has no groups; remove the line, and write %s=NAME after each host that is kept for an application", words[0], keyApp)
	}
	if h.Target, err = provider.ParseTarget(strings.TrimPrefix(words[0], provider.HostPrefix)); err != nil {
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
