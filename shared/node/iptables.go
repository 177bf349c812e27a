package node

import (
	"context"
	"fmt"
	"regexp"
	"strings"

	"coven/shared/agent/phase"
	"coven/shared/host"
)

// proxyChain matches the chains of kube-proxy's iptables mode, and not the kubelet's.
var proxyChain = regexp.MustCompile(`^KUBE-(SERVICES|EXTERNAL-SERVICES|NODEPORTS|POSTROUTING|MARK-MASQ|FORWARD|PROXY-FIREWALL|PROXY-CANARY|(SVC|SVL|FW|EXT|SEP)-\w+)$`)

// withoutProxyChains turns the output of iptables-save into the input of
// iptables-restore --noflush that deletes those chains. It is "" if there are none.
func withoutProxyChains(saved string) string {
	var script, table, flushes, jumps, deletions string
	for line := range strings.Lines(saved) {
		switch f := strings.Fields(line); {
		case len(f) == 0:
		case strings.HasPrefix(line, "*"):
			table, flushes, jumps, deletions = line, "", "", ""
		case strings.HasPrefix(line, ":") && proxyChain.MatchString(f[0][1:]):
			flushes += f[0] + " - [0:0]\n"
			deletions += "-X " + f[0][1:] + "\n"
		case f[0] == "-A" && len(f) > 3 && !proxyChain.MatchString(f[1]) && proxyChain.MatchString(f[len(f)-1]):
			jumps += "-D" + strings.TrimPrefix(line, "-A")
		case f[0] == "COMMIT" && flushes != "":
			script += table + flushes + jumps + deletions + "COMMIT\n"
		}
	}
	return script
}

// removeProxyChains uses the nft kind of iptables, as kube-proxy's image does.
func removeProxyChains(ctx context.Context, p *phase.Pass, iptables string) error {
	// A machine without the program, or without the family, shows no rules.
	saved, _ := host.Output(host.Command(ctx, iptables+"-nft-save"))
	script := withoutProxyChains(saved)
	if script == "" {
		return nil
	}
	return p.Change(fmt.Sprintf("delete kube-proxy's %s chains", iptables), func() error {
		restore := host.Command(ctx, iptables+"-nft-restore", "--noflush")
		restore.Stdin = strings.NewReader(script)
		_, err := host.Output(restore)
		return err
	})
}
