package enforcer

import (
	"cmp"
	"context"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"time"

	"coven/shared/netpol"
	"coven/shared/waiting"
)

const (
	// loadPause gathers a burst of changes into one transaction.
	loadPause = 50 * time.Millisecond
	// retryPause follows a load that failed.
	retryPause = time.Second
	// refusalLife is how long a policy that the kernel refused stays closed, before it is tried again.
	refusalLife = 30 * time.Second
)

// kernel is what a loader needs of a Table.
type kernel interface {
	Load(context.Context, netpol.Ruleset) error
	Check(context.Context, netpol.Ruleset) error
	Remove(context.Context) error
	Damaged() bool
}

// loader has the kernel follow what is known.
type loader struct {
	node  netpol.Node
	known *known
	table kernel
	log   *slog.Logger

	// refused has a closed stand-in for each policy that the kernel would not take, since refusedAt.
	refused   map[*netpol.Policy]*netpol.Policy
	refusedAt time.Time
}

func (l *loader) run(ctx context.Context) {
	for ctx.Err() == nil {
		l.awaitWork(ctx)
		var revision int
		var cluster netpol.Cluster
		var o outcome
		l.known.read(func() {
			revision, cluster, o.other = l.known.revision, l.known.cluster(l.node), l.known.otherEnforcer(l.node)
		})
		switch {
		case ctx.Err() != nil:
			return
		case o.other != "":
			l.refused, o.err = nil, l.table.Remove(ctx)
		default:
			o.faulty, o.err = l.load(ctx, cluster)
		}
		pause := loadPause
		l.known.update(func() {
			if l.known.outcome = o; o.err == nil {
				l.known.loaded = revision
			}
		})
		if o.err != nil {
			l.log.Error("cannot load the rules", "error", o.err)
			pause = retryPause
		}
		waiting.Sleep(ctx, pause)
	}
}

// awaitWork returns when the kernel lacks something, or when the refused policies are due another try.
func (l *loader) awaitWork(ctx context.Context) {
	if len(l.refused) > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithDeadline(ctx, l.refusedAt.Add(refusalLife))
		defer cancel()
	}
	k := l.known
	k.await(ctx, func() bool {
		return k.listed() && (k.loaded != k.revision || k.outcome.err != nil || l.table.Damaged())
	})
}

// load returns the policies that do not count in full. One that the kernel refuses still closes its pods, and holds up no other.
func (l *loader) load(ctx context.Context, c netpol.Cluster) (faulty []*netpol.Policy, err error) {
	if l.table.Damaged() {
		l.log.Warn("another program may have changed the table; writing it again", "table", netpol.TableName)
	}
	if time.Since(l.refusedAt) >= refusalLife {
		l.refused = nil
	}
	compile := func(policies []*netpol.Policy) netpol.Ruleset {
		return netpol.Compile(netpol.Cluster{Endpoints: c.Endpoints, Namespaces: c.Namespaces, Policies: policies}, l.node)
	}
	policies := l.withRefusals(c.Policies)
	err = l.table.Load(ctx, compile(policies))
	check := func(policies []*netpol.Policy) error { return l.table.Check(ctx, compile(policies)) }
	// If nftables refuses even a ruleset without policies, the fault is the machine's.
	if err != nil && check(nil) == nil {
		if l.refused, l.refusedAt = findRefused(c.Policies, check), time.Now(); len(l.refused) > 0 {
			policies = l.withRefusals(c.Policies)
			err = l.table.Load(ctx, compile(policies))
		}
	}
	faulty = slices.DeleteFunc(policies, func(p *netpol.Policy) bool { return p.Fault == "" })
	slices.SortFunc(faulty, func(a, b *netpol.Policy) int { return strings.Compare(a.String(), b.String()) })
	return faulty, err
}

func (l *loader) withRefusals(policies []*netpol.Policy) []*netpol.Policy {
	policies = slices.Clone(policies)
	for i, p := range policies {
		policies[i] = cmp.Or(l.refused[p], p)
	}
	return policies
}

// findRefused halves the list until it has each policy that fails the check alone, and returns their closed stand-ins.
func findRefused(policies []*netpol.Policy, check func([]*netpol.Policy) error) map[*netpol.Policy]*netpol.Policy {
	refused := map[*netpol.Policy]*netpol.Policy{}
	switch err := check(policies); {
	case err == nil || len(policies) == 0:
	case len(policies) == 1:
		refused[policies[0]] = policies[0].Refused("nftables refuses it: " + firstLine(err))
	default:
		half := len(policies) / 2
		maps.Copy(refused, findRefused(policies[:half], check))
		maps.Copy(refused, findRefused(policies[half:], check))
	}
	return refused
}

// firstLine leaves out the lines of input that nft quotes after its message.
func firstLine(err error) string {
	line, _, _ := strings.Cut(strings.TrimSpace(err.Error()), "\n")
	return line
}
