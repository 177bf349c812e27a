package enforcer

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"time"

	"github.com/google/nftables"
	"sigs.k8s.io/knftables"

	"coven/shared/netpol"
)

const nftTimeout = 2 * time.Minute

// netlinkTable is the table that judges connections, as the library that reads it over netlink names it.
var netlinkTable = &nftables.Table{Family: nftables.TableFamilyINet, Name: netpol.TableName}

// tableFamilies maps netlink's numbers for the tables' families to nft's names.
var tableFamilies = map[nftables.TableFamily]knftables.Family{nftables.TableFamilyINet: knftables.InetFamily, nftables.TableFamilyBridge: knftables.BridgeFamily}

// Table keeps a ruleset in the kernel. Each load is one transaction, so no packet meets half of a change.
// It is for one goroutine at a time.
type Table struct {
	// Touched is called, on another goroutine, after any program has changed the table.
	Touched func()

	nft    knftables.Interface
	loaded netpol.Ruleset
	// monitor is nil unless loaded is what was last put in the kernel.
	monitor *monitor
	// own counts the transactions that this Table has made since the monitor started.
	own int64
}

// Damaged reports whether another program has changed the table since it was loaded, or may have.
func (t *Table) Damaged() bool { return t.monitor != nil && t.monitor.sawMoreThan(t.own) }

// Load writes only what differs from the last ruleset. If the kernel may not hold that one, it writes the whole table.
func (t *Table) Load(ctx context.Context, rules netpol.Ruleset) error {
	if t.monitor == nil || t.Damaged() {
		return t.replace(ctx, rules)
	}
	err := t.transact(ctx, knftables.Interface.Run, func(tx *knftables.Transaction) {
		if rules.Update(tx, t.loaded); tx.NumOperations() > 0 {
			t.own++
		}
	})
	if err != nil {
		return t.replace(ctx, rules)
	}
	t.loaded = rules
	return nil
}

// replace starts the monitor afterwards, since the events of a large table could overflow it.
func (t *Table) replace(ctx context.Context, rules netpol.Ruleset) error {
	t.Close()
	// A whole table takes megabytes to write out. The library would keep that buffer, and Go would keep the rest for minutes.
	defer func() {
		t.nft = nil
		debug.FreeOSMemory()
	}()
	if err := t.transact(ctx, knftables.Interface.Run, rules.Replace); err != nil {
		return err
	}
	m, err := startMonitor(t.Touched)
	if err != nil {
		return fmt.Errorf("cannot watch nftables: %w", err)
	}
	if first, err := new(nftables.Conn).GetRules(netlinkTable, &nftables.Chain{Name: netpol.FirstChain}); len(first) == 0 {
		m.stop()
		return errors.Join(errors.New("the table was deleted at once; stop the program that flushes the ruleset"), err)
	}
	t.loaded, t.monitor, t.own = rules, m, 0
	return nil
}

// Check asks whether the kernel would take a ruleset, and changes nothing.
func (t *Table) Check(ctx context.Context, rules netpol.Ruleset) error {
	return t.transact(ctx, knftables.Interface.Check, rules.Replace)
}

// Remove deletes the tables.
func (t *Table) Remove(ctx context.Context) error {
	t.Close()
	if families, err := presentTables(); len(families) == 0 {
		return err
	}
	return t.transact(ctx, knftables.Interface.Run, netpol.DropTables)
}

// Close stops watching the table, and leaves the rules in force.
func (t *Table) Close() {
	if t.monitor != nil {
		t.monitor.stop()
	}
	t.monitor, t.loaded = nil, netpol.Ruleset{}
}

func (t *Table) transact(ctx context.Context, send func(knftables.Interface, context.Context, *knftables.Transaction) error, fill func(*knftables.Transaction)) (err error) {
	if t.nft == nil {
		if t.nft, err = knftables.New("", ""); err != nil {
			return err
		}
	}
	tx := t.nft.NewTransaction()
	if fill(tx); tx.NumOperations() == 0 {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, nftTimeout)
	defer cancel()
	return send(t.nft, ctx, tx)
}

// presentTables returns the family of each of the tables that is in the kernel. Another program may have deleted just one.
func presentTables() (families []knftables.Family, err error) {
	tables, err := new(nftables.Conn).ListTables()
	if err != nil {
		return nil, fmt.Errorf("cannot list nftables' tables: %w", err)
	}
	for _, t := range tables {
		if family, known := tableFamilies[t.Family]; known && t.Name == netpol.TableName {
			families = append(families, family)
		}
	}
	return families, nil
}
