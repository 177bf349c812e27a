package enforcer

import (
	"context"
	"fmt"
	"log/slog"
	"strings"

	"coven/shared/host"
	"coven/shared/netpol"
	"coven/shared/waiting"
)

// inherited is the tables that an earlier process has left, as nft lists them. A service that starts while the
// API is down cannot compile them anew, so it guards this copy until it can.
type inherited struct {
	listing string
	monitor *monitor
}

// inherit returns nil if the kernel has no tables.
func inherit(ctx context.Context, touched func()) (*inherited, error) {
	families, err := presentTables()
	if len(families) == 0 {
		return nil, err
	}
	m, err := startMonitor(touched)
	if err != nil {
		return nil, err
	}
	i := &inherited{monitor: m}
	for _, family := range families {
		listing, err := host.Output(host.Command(ctx, "nft", "list", "table", string(family), netpol.TableName))
		if err != nil {
			m.stop()
			return nil, err
		}
		i.listing += fmt.Sprintf("add table %[1]s %[2]s\ndelete table %[1]s %[2]s\n%s\n", family, netpol.TableName, listing)
	}
	return i, nil
}

func (i *inherited) damaged() bool { return i.monitor.sawMoreThan(0) }

func (i *inherited) restore(ctx context.Context, touched func()) error {
	command := host.Command(ctx, "nft", "--file", "-")
	command.Stdin = strings.NewReader(i.listing)
	if _, err := host.Output(command); err != nil {
		return err
	}
	m, err := startMonitor(touched)
	if err == nil {
		i.monitor.stop()
		i.monitor = m
	}
	return err
}

// guardInherited returns once the API has been read, or ctx has ended.
func guardInherited(ctx context.Context, k *known, log *slog.Logger) {
	// Listing a large table is slow, and the API usually answers sooner.
	soon, cancel := context.WithTimeout(ctx, retryPause)
	defer cancel()
	if k.await(soon, k.listed) {
		return
	}
	i, err := inherit(ctx, k.wake)
	if err != nil {
		log.Warn("cannot read the rules that are in force", "error", err)
	}
	if i == nil {
		return
	}
	defer func() { i.monitor.stop() }()
	for listed := false; k.await(ctx, func() bool { listed = k.listed(); return listed || i.damaged() }) && !listed; {
		log.Warn("another program may have changed the table; putting back the rules from before", "table", netpol.TableName)
		if err := i.restore(ctx, k.wake); err != nil {
			log.Error("cannot load the rules", "error", err)
			waiting.Sleep(ctx, retryPause)
		}
	}
}
