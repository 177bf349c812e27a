package network

import (
	"context"
	"crypto/sha512"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"

	"sigs.k8s.io/knftables"
)

// portmapTable is shared with any other runtime on the machine that uses portmap.
const portmapTable = "cni_hostport"

// PlanRemoval returns the changes that undo all that this package and its CNI
// plugins have made, ConfPath included. Stop the pods first. It needs neither the
// plugins nor a configuration. The sysctls stay, as others may depend on them.
func PlanRemoval(ctx context.Context) ([]Change, error) { return system.planRemoval(ctx) }

func (p paths) planRemoval(ctx context.Context) ([]Change, error) {
	have, err := observe(ctx, new(tableCache))
	if err != nil {
		return nil, err
	}
	sandboxes, cached, err := p.sandboxes()
	if err != nil {
		return nil, err
	}
	shapers, err := planShaperRemoval(sandboxes)
	if err != nil {
		return nil, err
	}
	var ports []Change
	for _, f := range kernelFamilies() {
		changes, err := planPortRemoval(ctx, f, sandboxes)
		if err != nil {
			return nil, err
		}
		ports = append(ports, changes...)
	}
	// The plugins' files go last: they are how an interrupted removal finds the rest.
	return slices.Concat(planFileRemoval(p.conf), decideRemoval(have), shapers, ports, planFileRemoval(append(cached, p.reservationDir())...)), nil
}

func decideRemoval(have state) []Change {
	changes := slices.Concat(decideRules(nil, have.rules), decideRoutes(nil, have.routes))
	for _, l := range have.podLinks {
		changes = append(changes, deleteLink(l.name))
	}
	if have.bridge != nil {
		changes = append(changes, deleteLink(BridgeName))
	}
	if have.tunnel != nil {
		changes = append(changes, deleteLink(tunnelName))
	}
	return slices.Concat(changes, decideTable(ipv4, nil, nil, have.table), decideTable(ipv6, nil, nil, have.table6))
}

func deleteTable(f family, name string) Change {
	return change("delete nftables table "+f.table(name), func(ctx context.Context) error { return transact(ctx, f, name, dropTable) })
}

// loopbackNetwork is the network that the runtime adds to each sandbox, beside the pod network.
const loopbackNetwork = "cni-loopback"

// cachePattern matches the name of a file in libcni's cache: network, sandbox, interface.
var cachePattern = regexp.MustCompile(`^(.+)-([0-9a-f]{64})-.+$`)

// sandboxes lists the sandboxes that have left state behind, and their files in
// libcni's cache. It goes by names, since a crash may have emptied the files.
func (p paths) sandboxes() (ids, cached []string, err error) {
	reservations, err := p.reservations()
	if err != nil {
		return nil, nil, err
	}
	for _, r := range reservations {
		if r.sandbox != "" {
			ids = append(ids, r.sandbox)
		}
	}
	dir := filepath.Join(p.state, "results")
	files, err := os.ReadDir(dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, nil, fmt.Errorf("cannot read the CNI cache: %w", err)
	}
	inOtherNetwork := map[string]bool{}
	for _, file := range files {
		switch match := cachePattern.FindStringSubmatch(file.Name()); {
		case match == nil || match[1] == loopbackNetwork:
		case match[1] == networkName:
			ids = append(ids, match[2])
		default:
			inOtherNetwork[match[2]] = true
		}
	}
	// A sandbox that was starting or stopping may have nothing but its loopback network.
	for _, file := range files {
		if match := cachePattern.FindStringSubmatch(file.Name()); match != nil && (slices.Contains(ids, match[2]) || !inOtherNetwork[match[2]]) {
			cached = append(cached, filepath.Join(dir, file.Name()))
		}
	}
	slices.Sort(ids)
	return slices.Compact(ids), cached, nil
}

// planShaperRemoval deletes the links of the bandwidth plugin, which names each after a digest of the network and
// the sandbox.
func planShaperRemoval(sandboxes []string) ([]Change, error) {
	all, err := listLinks()
	if err != nil {
		return nil, err
	}
	var changes []Change
	for _, sandbox := range sandboxes {
		digest := sha512.Sum512([]byte(networkName + sandbox))
		name := fmt.Sprintf("bwp%x", digest[:6])
		for _, l := range all {
			if l.Attrs().Name == name {
				changes = append(changes, deleteLink(name))
			}
		}
	}
	return changes, nil
}

// planPortRemoval goes by the sandbox ID that portmap writes in each rule's comment.
func planPortRemoval(ctx context.Context, f family, sandboxes []string) ([]Change, error) {
	if listing, err := listTable(ctx, f, portmapTable); listing == "" {
		return nil, err
	}
	nft, err := knftables.New(f.nft, portmapTable)
	if err != nil {
		return nil, fmt.Errorf("cannot list the host ports: %w", err)
	}
	ctx, cancel := context.WithTimeout(ctx, commandTimeout)
	defer cancel()
	rules, err := nft.ListRules(ctx, "")
	if err != nil {
		return nil, fmt.Errorf("cannot list the host ports: %w", err)
	}
	rules = slices.DeleteFunc(rules, func(r *knftables.Rule) bool { return r.Comment == nil })
	ours := slices.DeleteFunc(slices.Clone(rules), func(r *knftables.Rule) bool { return !slices.Contains(sandboxes, *r.Comment) })
	switch len(ours) {
	case len(rules):
		return []Change{deleteTable(f, portmapTable)}, nil
	case 0:
		return nil, nil
	}
	return []Change{change("remove the pods' host ports from nftables table "+f.table(portmapTable), func(ctx context.Context) error {
		return transact(ctx, f, portmapTable, func(tx *knftables.Transaction) {
			for _, r := range ours {
				tx.Delete(&knftables.Rule{Chain: r.Chain, Handle: r.Handle})
			}
		})
	})}, nil
}

func planFileRemoval(paths ...string) []Change {
	var changes []Change
	for _, path := range paths {
		if _, err := os.Lstat(path); !errors.Is(err, fs.ErrNotExist) {
			changes = append(changes, syscallChange("remove "+path, func() error { return os.RemoveAll(path) }))
		}
	}
	return changes
}
