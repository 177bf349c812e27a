package upkeep

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"text/tabwriter"

	"coven/master-agent/internal/etcd"
	"coven/shared/agent/api"
	"coven/shared/catalog"
)

// Defragment is the action that defragments this master's member.
func (m Member) Defragment(ctx context.Context, _ catalog.Args, log func(string)) (api.Results, error) {
	ctx, cancel := context.WithTimeout(ctx, shrinkTimeout)
	defer cancel()
	log("defragmenting, as soon as all other members answer")
	result, err := m.defragment(ctx, false)
	if err != nil {
		return nil, err
	}
	m.Unit.Wake()
	return api.Results{"before": etcd.Size(result.before), "after": etcd.Size(result.after)}, nil
}

// Status is the action that describes the member of every master.
func (m Member) Status(ctx context.Context, _ catalog.Args, _ func(string)) (api.Results, error) {
	pool, own, err := m.connect()
	if err != nil {
		return nil, err
	}
	masters := m.Unit.Replica.Ledger().Masters()
	rows := make([]string, len(masters))
	var asking sync.WaitGroup
	for i, g := range masters {
		asking.Go(func() {
			rows[i] = fmt.Sprintf("%s\t%s\tno answer\n", g.Unit, g.Address)
			if s, err := pool.Status(ctx, g.Address); err == nil {
				rows[i] = fmt.Sprintf("%s\t%s\t%s\t%x\t%s\t%s\t%s\t%s\t%d\n",
					g.Unit, g.Address, roleOf(s), s.ID, s.Version, etcd.Size(s.Bytes), etcd.Size(s.InUse), etcd.Size(s.Quota), s.Revision)
			}
		})
	}
	results := api.Results{"alarms": wordAlarms(own.Alarms(ctx, etcd.NoSpace, etcd.Corrupt))}
	asking.Wait()
	var table strings.Builder
	w := tabwriter.NewWriter(&table, 0, 0, 2, ' ', 0)
	fmt.Fprint(w, "Unit\tAddress\tRole\tID\tVersion\tSize\tIn use\tQuota\tRevision\n", strings.Join(rows, ""))
	err = w.Flush()
	results["members"] = strings.TrimSpace(table.String())
	return results, err
}

func roleOf(s etcd.Status) string {
	switch {
	case s.Leader == 0:
		return "no quorum"
	case s.Learner:
		return "learner"
	case s.Leader == s.ID:
		return "leader"
	}
	return "follower"
}

func wordAlarms(alarms []etcd.Alarm, err error) string {
	if err != nil {
		return "unknown: " + err.Error()
	}
	if alarms == nil {
		return "none"
	}
	var words []string
	for _, a := range alarms {
		words = append(words, fmt.Sprintf("%s on %x", a.Kind, a.Member))
	}
	return strings.Join(words, ", ")
}
