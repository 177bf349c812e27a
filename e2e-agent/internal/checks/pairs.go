package checks

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"strconv"
	"strings"
	"sync"
)

// bodySize takes many full packets, so it fails where the MTU is wrong.
const bodySize = 1 << 20

// podToPod tests every ordered pair of pods, with one exec for each source. A pair
// that has passed is not tested again.
func (r *run) podToPod() func(context.Context) error {
	type pair struct{ from, to pod }
	var passed sync.Map
	return forEachPod(func() []pod { return r.pods }, func(ctx context.Context, from pod) error {
		var others []pod
		var targets []string
		for _, to := range r.pods {
			if _, done := passed.Load(pair{from, to}); !done && to != from {
				others = append(others, to)
				targets = append(targets, hostPort(to.address, toolboxPort))
			}
		}
		findings, err := r.probe(ctx, from, bodySize, targets...)
		if err != nil {
			return fmt.Errorf("node %s: %w", from.node.name, err)
		}
		var errs []error
		for i, to := range others {
			if err := findings[i].between(from, to); err != nil {
				errs = append(errs, fmt.Errorf("from %s to %s: %w", from.node.name, to.node.name, err))
			} else {
				passed.Store(pair{from, to}, true)
			}
		}
		return errors.Join(errs...)
	})
}

// probeResult is a line of the output of toolbox probe.
type probeResult struct {
	Host   string `json:"host"`
	Client string `json:"client"`
	Error  string `json:"error"`
}

func (f probeResult) between(from, to pod) error {
	switch {
	case f.Error != "":
		return errors.New(f.Error)
	case f.Host != to.name:
		return fmt.Errorf("%s answered at %s, in place of pod %s", f.Host, to.address, to.name)
	case f.Client != from.address:
		return fmt.Errorf("the source address %s arrived as %s; pod traffic is masqueraded inside the cluster", from.address, f.Client)
	}
	return nil
}

// probe calls other toolboxes from a pod, and returns a result for each.
func (r *run) probe(ctx context.Context, from pod, size int, targets ...string) ([]probeResult, error) {
	output, err := r.remote.exec(ctx, from, "", append([]string{"probe", "-timeout=2s", "-bytes=" + strconv.Itoa(size)}, targets...)...)
	if err != nil {
		return nil, fmt.Errorf("cannot probe from pod %s: %w", from.name, err)
	}
	findings := make([]probeResult, len(targets))
	decoder := json.NewDecoder(strings.NewReader(output))
	for i := range findings {
		if err := decoder.Decode(&findings[i]); err != nil {
			return nil, fmt.Errorf("cannot read the findings of pod %s: %w", from.name, err)
		}
	}
	return findings, nil
}

func hostPort(host string, port int32) string { return net.JoinHostPort(host, strconv.Itoa(int(port))) }
