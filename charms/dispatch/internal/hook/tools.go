package hook

import (
	"context"
	"errors"
	"maps"
	"net/netip"
	"os"
	"slices"
	"strings"

	"coven/shared/agent/api"
	"coven/shared/agent/phase"
	"coven/shared/catalog"
	"coven/shared/ledger"
	"coven/shared/relation"
	"coven/shared/spec"
)

// One argument holds at most 128 KiB. A result, such as a plan, may need most of that.
const (
	maxMessage = 4000
	maxResult  = 120 << 10
)

func clip(text string) string { return clipTo(maxMessage, text) }

func clipTo(limit int, text string) string {
	if len(text) > limit {
		text = text[:limit] + "..."
	}
	return strings.ReplaceAll(strings.ToValidUTF8(text, ""), "\x00", "")
}

// IsLeader reports whether the unit leads its application. A yes holds for some 30 seconds.
func (*Context) IsLeader(ctx context.Context) (bool, error) { return get[bool](ctx, "is-leader") }

// Options returns the application's configuration.
func (*Context) Options(ctx context.Context) (spec.Options, error) { return texts(ctx, "config-get") }

// Goal is the units that Juju has or plans, of this application and those
// related to it. It holds true for each that stays, and false for each that is
// being removed.
type Goal struct {
	// Related are on kube-control, and Ceph on ceph-client.
	Own, Related, Ceph map[ledger.Unit]bool
}

// Goal asks the controller.
func (*Context) Goal(ctx context.Context) (Goal, error) {
	type units map[ledger.Unit]struct{ Status string }
	state, err := get[struct {
		Units     units
		Relations map[string]units
	}](ctx, "goal-state")
	staying := func(listed units) map[ledger.Unit]bool {
		stays := map[ledger.Unit]bool{}
		for name, u := range listed {
			// An application's own name is listed too.
			if name.Number() >= 0 {
				stays[name] = u.Status != "dying"
			}
		}
		return stays
	}
	return Goal{staying(state.Units), staying(state.Relations[catalog.KubeControl]), staying(state.Relations[catalog.CephClient])}, err
}

// Address returns the machine's IPv4 address in an endpoint's network space.
func (*Context) Address(ctx context.Context, endpoint string) (netip.Addr, error) {
	network, err := get[struct {
		Bind    []struct{ Addresses []struct{ Value string } } `json:"bind-addresses"`
		Ingress []string                                       `json:"ingress-addresses"`
	}](ctx, "network-get", endpoint)
	if err != nil {
		return netip.Addr{}, err
	}
	// An ingress address may be a cloud's NAT, which no interface has.
	var bound []string
	for _, link := range network.Bind {
		for _, a := range link.Addresses {
			bound = append(bound, a.Value)
		}
	}
	for _, text := range append(network.Ingress, bound...) {
		if a, err := netip.ParseAddr(text); err == nil && a.Is4() && slices.Contains(bound, text) {
			return a, nil
		}
	}
	return netip.Addr{}, phase.Blocked("the machine has no IPv4 address in the space of endpoint %s; bind it to another with juju bind", endpoint)
}

// Resource fetches a resource, and returns its path.
func (*Context) Resource(ctx context.Context, name string) (string, error) {
	path, err := run(ctx, downloadTimeout, nil, "resource-get", name)
	return strings.TrimSuffix(path, "\n"), err
}

// AddSecret makes a secret of the application's, and returns its URI. The value
// passes through a file in dir, since arguments show in the list of processes.
func (*Context) AddSecret(ctx context.Context, dir, key, value, description string) (uri string, err error) {
	file, err := os.CreateTemp(dir, ".secret")
	if err != nil {
		return "", err
	}
	defer func() { err = errors.Join(err, os.Remove(file.Name())) }()
	_, err = file.WriteString(value)
	if err = errors.Join(err, file.Close()); err != nil {
		return "", err
	}
	uri, err = run(ctx, toolTimeout, nil, "secret-add", "--owner", "application", "--description", description, key+"#file="+file.Name())
	return strings.TrimSpace(uri), err
}

// Secret returns one value of a secret.
func (*Context) Secret(ctx context.Context, uri, key string) (string, error) {
	content, err := get[map[string]string](ctx, "secret-get", uri)
	return content[key], err
}

// NewestSecret is Secret, of the newest revision.
func (*Context) NewestSecret(ctx context.Context, uri, key string) (string, error) {
	content, err := get[map[string]string](ctx, "secret-get", "--refresh", "--", uri)
	return content[key], err
}

// SetStatus sets the unit's workload status.
func (*Context) SetStatus(ctx context.Context, state relation.State, message string) error {
	return do(ctx, "status-set", "--", string(state), clip(message))
}

// SetVersion fills the Version column of juju status.
func (*Context) SetVersion(ctx context.Context, version string) error {
	return do(ctx, "application-version-set", "--", version)
}

// OpenPorts opens those of ports that are not open.
func (*Context) OpenPorts(ctx context.Context, ports []string) error {
	open, err := get[[]string](ctx, "opened-ports")
	for _, port := range ports {
		if err == nil && !slices.Contains(open, port) {
			err = do(ctx, "open-port", port)
		}
	}
	return err
}

// Log writes a line to juju debug-log. A line that is lost is no reason to stop.
func (*Context) Log(ctx context.Context, line string) {
	_ = do(ctx, "juju-log", "--log-level", "INFO", "--", clip(line))
}

// Args returns the action's parameters.
func (*Context) Args(ctx context.Context) (catalog.Args, error) { return texts(ctx, "action-get") }

// Progress shows a line to whoever waits for the action, if it can.
func (*Context) Progress(ctx context.Context, line string) {
	_ = do(ctx, "action-log", "--", clip(line))
}

// SetResults adds to the action's results.
func (*Context) SetResults(ctx context.Context, results api.Results) error {
	var pairs []string
	for _, key := range slices.Sorted(maps.Keys(results)) {
		pairs = append(pairs, key+"="+clipTo(maxResult, results[key]))
	}
	if pairs == nil {
		return nil
	}
	return do(ctx, "action-set", pairs...)
}

// Fail marks the action as failed.
func (*Context) Fail(ctx context.Context, message string) error {
	return do(ctx, "action-fail", "--", clip(message))
}
