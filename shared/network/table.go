package network

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"

	"sigs.k8s.io/knftables"

	"coven/shared/catalog"
)

const nodeSet = "nodes"

// nodeSetType is given by "typeof". If nft 1.1.2 or newer makes a set by "type",
// every older nft on the machine crashes on it, such as the one in kube-proxy's image.
func nodeSetType(f family) string { return string(f.nft) + " daddr" }

// chain is a base chain of the masquerade table.
type chain struct {
	name     string
	kind     knftables.BaseChainType
	hook     knftables.BaseChainHook
	priority knftables.BaseChainPriority
	rules    []string
}

// podChains returns the chains that both families have. unrouted lists the destinations that never leave the link.
func podChains(pods, services catalog.Ranges, subnet netip.Prefix, unrouted string) []chain {
	ip := familyOf(subnet.Addr()).nft
	each := func(ranges catalog.Ranges, format string) (parts []string) {
		for _, r := range ranges {
			parts = append(parts, fmt.Sprintf(format, ip, r))
		}
		return parts
	}
	var fromPods []string
	if subnet.Addr().Is4() {
		// portmap lets the bridge route loopback addresses, which would open the node's local ports to pods.
		fromPods = []string{fmt.Sprintf("iifname %q ip daddr 127.0.0.0/8 drop", BridgeName)}
	}
	notPods := strings.Join(each(pods, "%s daddr != %s"), " ")
	return []chain{
		{"from-pods", knftables.FilterType, knftables.PreroutingHook, knftables.ManglePriority, append(fromPods,
			fmt.Sprintf("iifname %q ct direction original %s meta mark set meta mark or %#x", BridgeName, notPods, podMark),
		)},
		// Drop packets to a Service that kube-proxy has no rules for yet. They then leave no conntrack entry, so the next
		// packet gets through as soon as the rules exist.
		{"unknown-services", knftables.FilterType, knftables.ForwardHook, knftables.FilterPriority + "+10", each(services, "%s daddr %s drop")},
		// This chain follows kube-proxy's and portmap's, so it sees only connections that they have not translated.
		{"masquerade-pods", knftables.NATType, knftables.PostroutingHook, knftables.SNATPriority + "+10", append(each(slices.Concat(pods, services), "%s daddr %s return"),
			fmt.Sprintf("%s daddr @%s return", ip, nodeSet),
			fmt.Sprintf("%s daddr { %s } return", ip, unrouted),
			fmt.Sprintf("%s saddr %s masquerade fully-random", ip, subnet),
		)},
	}
}

// chains6 returns the chains of the IPv6 table, which only a dual-stack network has.
func chains6(c Config) []chain {
	if !c.dualStack() {
		return nil
	}
	return podChains(c.PodRanges.IPv6(), c.ServiceRanges.IPv6(), c.Subnet6, "fe80::/10, ff00::/8")
}

// chains returns the chains of the IPv4 table.
func chains(c Config, uplink string) []chain {
	all := podChains(c.PodRanges.IPv4(), c.ServiceRanges.IPv4(), c.Subnet, "224.0.0.0/4, 255.255.255.255")
	if c.Backend != catalog.VXLAN {
		return all
	}
	// The kernel takes tunnel packets from anyone, on any link. The 24 bits are the
	// tunnel's ID, so other tunnels on the same port are left alone.
	tunnel := fmt.Sprintf("udp dport %d @th,96,24 %d", catalog.VXLANPort, vni)
	return append(all, chain{"tunnel-peers", knftables.FilterType, knftables.InputHook, knftables.FilterPriority + "-10", []string{
		fmt.Sprintf("%s iifname != %q drop", tunnel, uplink),
		fmt.Sprintf("%s ip daddr != %s drop", tunnel, c.Address),
		fmt.Sprintf("%s ip saddr != @%s drop", tunnel, nodeSet),
	}})
}

// tableState is the masquerade table as nft lists it.
//
// How nft prints a rule varies by version, so the listing cannot be compared with the wanted rules. Instead the
// table is read back after each write, and gets a "seal": an empty chain that is named after a digest of the
// wanted rules and the listing. If either changes, the digest differs. An agent can check that after a restart,
// with no stored state.
type tableState struct {
	// body is the listing without the seal and the set's elements.
	body  string
	seal  string
	nodes []netip.Addr
}

var (
	sealPattern     = regexp.MustCompile(`chain (seal-[0-9a-f]+) \{\s*\}`)
	elementsPattern = regexp.MustCompile(`elements = \{([^}]*)\}`)
)

func sealOf(f family, want []chain, body string) string {
	digest := sha256.Sum256(fmt.Append(nil, nodeSetType(f), want, body))
	return fmt.Sprintf("seal-%x", digest[:8])
}

func parseTable(listing string) *tableState {
	t := &tableState{}
	if match := sealPattern.FindStringSubmatch(listing); match != nil {
		t.seal, listing = match[1], strings.Replace(listing, match[0], "", 1)
	}
	if match := elementsPattern.FindStringSubmatch(listing); match != nil {
		listing = strings.Replace(listing, match[0], "", 1)
		for element := range strings.SplitSeq(match[1], ",") {
			address, err := netip.ParseAddr(strings.TrimSpace(element))
			if err != nil {
				t.seal = ""
				continue
			}
			t.nodes = append(t.nodes, address)
		}
	}
	t.body = strings.Join(strings.Fields(listing), " ")
	return t
}

// observeTable returns nil when there is no table.
func observeTable(ctx context.Context, f family) (*tableState, error) {
	listing, err := listTable(ctx, f, tableName)
	if listing == "" {
		return nil, err
	}
	return parseTable(listing), nil
}

// listTable runs nft itself, because knftables does not return the text of rules.
// The listing is empty when there is no such table.
func listTable(ctx context.Context, f family, name string) (string, error) {
	if f == ipv6 && lacksTable(f, name) {
		return "", nil
	}
	ctx, cancel := context.WithTimeout(ctx, commandTimeout)
	defer cancel()
	command := exec.CommandContext(ctx, "nft", "list", "table", string(f.nft), name)
	command.Env = append(os.Environ(), "LC_ALL=C")
	out, err := command.Output()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		if strings.Contains(string(exit.Stderr), "No such file or directory") {
			return "", nil
		}
		return "", fmt.Errorf("cannot list nftables table %s: %w: %s", f.table(name), err, strings.TrimSpace(string(exit.Stderr)))
	}
	if err != nil {
		return "", fmt.Errorf("cannot list nftables table %s: %w; install the nftables package", f.table(name), err)
	}
	return string(out), nil
}

// decideTable deletes the family's table if no chains are wanted.
func decideTable(f family, want []chain, nodes []netip.Addr, have *tableState) []Change {
	switch {
	case want == nil && have == nil:
		return nil
	case want == nil:
		return []Change{deleteTable(f, tableName)}
	case have == nil || have.seal != sealOf(f, want, have.body):
		return []Change{change("write nftables table "+f.table(tableName), func(ctx context.Context) error { return writeTable(ctx, f, want, nodes) })}
	}
	// Each transaction takes the kernel some tens of milliseconds, however small it is.
	var changes []Change
	edit := func(what string, nodes []netip.Addr, do func(*knftables.Transaction, knftables.Object)) {
		var names []string
		for _, node := range nodes {
			names = append(names, node.String())
		}
		if names == nil {
			return
		}
		changes = append(changes, change(fmt.Sprintf(what+" the nftables set %s", strings.Join(names, ", "), nodeSet), func(ctx context.Context) error {
			return transact(ctx, f, tableName, func(tx *knftables.Transaction) {
				for _, node := range nodes {
					do(tx, element(node))
				}
			})
		}))
	}
	edit("add %s to", without(nodes, have.nodes), (*knftables.Transaction).Add)
	edit("remove %s from", without(have.nodes, nodes), (*knftables.Transaction).Delete)
	return changes
}

func element(node netip.Addr) *knftables.Element {
	return &knftables.Element{Set: nodeSet, Key: []string{node.String()}}
}

func writeTable(ctx context.Context, f family, want []chain, nodes []netip.Addr) error {
	err := transact(ctx, f, tableName, func(tx *knftables.Transaction) {
		dropTable(tx)
		tx.Add(&knftables.Table{})
		tx.Add(&knftables.Set{Name: nodeSet, TypeOf: nodeSetType(f)})
		for _, node := range nodes {
			tx.Add(element(node))
		}
		for _, c := range want {
			tx.Add(&knftables.Chain{Name: c.name, Type: &c.kind, Hook: &c.hook, Priority: &c.priority})
			for _, r := range c.rules {
				tx.Add(&knftables.Rule{Chain: c.name, Rule: r})
			}
		}
	})
	if err != nil {
		return err
	}
	written, err := observeTable(ctx, f)
	if err != nil {
		return err
	}
	if written == nil {
		return errors.New("it was deleted at once; stop the program that flushes the ruleset")
	}
	return transact(ctx, f, tableName, func(tx *knftables.Transaction) { tx.Add(&knftables.Chain{Name: sealOf(f, want, written.body)}) })
}

// dropTable deletes a table that may not exist.
func dropTable(tx *knftables.Transaction) {
	tx.Add(&knftables.Table{})
	tx.Delete(&knftables.Table{})
}

func transact(ctx context.Context, f family, table string, fill func(*knftables.Transaction)) error {
	nft, err := knftables.New(f.nft, table)
	if err != nil {
		return err
	}
	tx := nft.NewTransaction()
	fill(tx)
	ctx, cancel := context.WithTimeout(ctx, commandTimeout)
	defer cancel()
	return nft.Run(ctx, tx)
}
