package local

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
)

// The model's own table decides what passes. An accept there does not overrule
// a drop in another table, such as Docker's or ufw's, so those chains also get
// an exemption for the bridge.

// ruleset replaces the model's table.
func ruleset(m model) string {
	bridge := fmt.Sprintf("%q", m.bridge())
	forward := []string{"iifname " + bridge + " oifname " + bridge + " accept"}
	var nat []string
	if !m.Offline {
		sources := []string{"ip saddr " + m.Subnet.String()}
		if m.Subnet6.IsValid() {
			sources = append(sources, "ip6 saddr "+m.Subnet6.String())
		}
		for _, source := range sources {
			// Whether this reaches another model is up to that model's last rule.
			forward = append(forward, "iifname "+bridge+" "+source+" accept")
			nat = append(nat, source+" oifname != "+bridge+" masquerade")
		}
		forward = append(forward, "oifname "+bridge+" ct state established,related accept")
	}
	forward = append(forward, "iifname "+bridge+" reject", "oifname "+bridge+" drop")

	var b strings.Builder
	b.WriteString(dropTable(m))
	fmt.Fprintf(&b, "table inet %s {\n", m.table())
	for _, c := range []struct {
		name, hook string
		rules      []string
	}{
		// A packet arrives on a machine's link, and not on the bridge, only while
		// the machine is isolated.
		{"isolation", "filter hook prerouting priority -300", []string{fmt.Sprintf("iifname %q drop", m.portPrefix()+"*")}},
		{"forwarding", "filter hook forward priority -10", forward},
		{"translation", "nat hook postrouting priority 100", nat},
	} {
		if len(c.rules) > 0 {
			fmt.Fprintf(&b, "\tchain %s {\n\t\ttype %s;\n\t\t%s\n\t}\n", c.name, c.hook, strings.Join(c.rules, "\n\t\t"))
		}
	}
	b.WriteString("}\n")
	return b.String()
}

// dropTable adds the table first, so that it is no error if there is none.
func dropTable(m model) string {
	return fmt.Sprintf("add table inet %[1]s\ndelete table inet %[1]s\n", m.table())
}

func installFirewall(ctx context.Context, m model) error {
	chains, err := filterChains(ctx, m)
	if err != nil {
		return err
	}
	var script strings.Builder
	if !slices.ContainsFunc(chains, func(c chain) bool { return c.Table == m.table() }) {
		script.WriteString(ruleset(m))
	}
	for _, c := range chains {
		if !c.mayDrop() {
			continue
		}
		handles, err := exemptions(ctx, c, m)
		if err != nil {
			return err
		}
		if len(handles) > 0 {
			continue
		}
		fmt.Fprintf(&script, "insert rule %s iifname %q counter accept\n", c, m.bridge())
		if c.Hook == "forward" {
			fmt.Fprintf(&script, "insert rule %s oifname %q counter accept\n", c, m.bridge())
		}
	}
	if err := applyRules(ctx, script.String()); err != nil {
		return err
	}
	return setLegacyExemptions(ctx, m, true)
}

func removeFirewall(ctx context.Context, m model) error {
	chains, err := filterChains(ctx, m)
	if err != nil {
		return err
	}
	var script strings.Builder
	for _, c := range chains {
		if c.Table == m.table() {
			continue
		}
		handles, err := exemptions(ctx, c, m)
		if err != nil {
			return err
		}
		for _, handle := range handles {
			fmt.Fprintf(&script, "delete rule %s handle %s\n", c, handle)
		}
	}
	if err := applyRules(ctx, script.String()+dropTable(m)); err != nil {
		return err
	}
	return setLegacyExemptions(ctx, m, false)
}

func applyRules(ctx context.Context, script string) error {
	if script == "" {
		return nil
	}
	cmd := command(ctx, "nft", "--file", "-")
	cmd.Stdin = strings.NewReader(script)
	return quietly(cmd)
}

type chain struct {
	Family string `json:"family"`
	Table  string `json:"table"`
	Name   string `json:"name"`
	Hook   string `json:"hook"`
	Policy string `json:"policy"`
}

func (c chain) String() string { return c.Family + " " + c.Table + " " + c.Name }

// mayDrop includes iptables' chains whatever their policy, which Docker and ufw
// may change later.
func (c chain) mayDrop() bool { return c.Policy == "drop" || c.Family != "inet" && c.Table == "filter" }

// filterChains lists the chains that see packets from and to the model's machines.
func filterChains(ctx context.Context, m model) ([]chain, error) {
	out, err := output(command(ctx, "nft", "--json", "list", "chains"))
	if err != nil {
		return nil, err
	}
	var listing struct {
		Objects []struct {
			Chain chain `json:"chain"`
		} `json:"nftables"`
	}
	if err := json.Unmarshal([]byte(out), &listing); err != nil {
		return nil, wrap("read nft's list of chains", err)
	}
	families := []string{"ip", "inet"}
	if m.Subnet6.IsValid() {
		families = append(families, "ip6")
	}
	var chains []chain
	for _, object := range listing.Objects {
		if c := object.Chain; slices.Contains(families, c.Family) && (c.Hook == "forward" || c.Hook == "input") {
			chains = append(chains, c)
		}
	}
	return chains, nil
}

// exemptions returns the handles of the model's rules in another's chain. They
// are known by the bridge's name, which survives iptables-restore.
func exemptions(ctx context.Context, c chain, m model) ([]string, error) {
	out, err := output(command(ctx, "nft", "--handle", "list", "chain", c.Family, c.Table, c.Name))
	if err != nil {
		return nil, err
	}
	var handles []string
	for _, match := range regexp.MustCompile(`"`+m.bridge()+`".* accept # handle (\d+)`).FindAllStringSubmatch(out, -1) {
		handles = append(handles, match[1])
	}
	return handles, nil
}

// setLegacyExemptions covers a host whose firewall uses the old iptables
// backend, which nft cannot see.
func setLegacyExemptions(ctx context.Context, m model, wanted bool) error {
	err := setLegacyRules(ctx, "iptables-legacy", "/proc/net/ip_tables_names", m, wanted)
	if err != nil || !m.Subnet6.IsValid() {
		return err
	}
	return setLegacyRules(ctx, "ip6tables-legacy", "/proc/net/ip6_tables_names", m, wanted)
}

func setLegacyRules(ctx context.Context, program, tablesFile string, m model, wanted bool) error {
	tables, _ := os.ReadFile(tablesFile) // Without the backend there is no such file.
	if _, err := findProgram(program); err != nil || !slices.Contains(strings.Fields(string(tables)), "filter") {
		return nil //nolint:nilerr // A host without the program has no such firewall.
	}
	for _, rule := range []struct{ chain, direction string }{{"FORWARD", "-i"}, {"FORWARD", "-o"}, {"INPUT", "-i"}} {
		do := func(verb string) error {
			return quietly(command(ctx, program, "--wait", verb, rule.chain, rule.direction, m.bridge(), "-j", "ACCEPT"))
		}
		var err error
		switch present := do("--check") == nil; {
		case wanted && !present:
			err = do("--insert")
		case !wanted && present:
			err = do("--delete")
		}
		if err != nil {
			return err
		}
	}
	return nil
}
