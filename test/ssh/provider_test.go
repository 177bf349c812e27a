//go:build cluster

package ssh

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/gofrs/flock"

	"coven/cli/provider"
	"coven/cli/provider/plugin"
	"coven/shared/payload/build"
	h "coven/test/harness"
	"coven/test/hosts"
)

// As a provider, the test's program makes hosts. Under the name "sloppy" it
// claims to destroy one machine, and does not.
func serveProvider(name string) int {
	var req plugin.Request
	var answer plugin.Answer
	err := json.NewDecoder(os.Stdin).Decode(&req)
	if err == nil && (req.Version != plugin.Version || len(os.Args) != 2) {
		err = errors.New("that is not the contract")
	}
	if err == nil && (name != "sloppy" || req.ID == "") {
		answer.Machines, err = provide(context.Background(), plugin.Verb(os.Args[1]), req)
	}
	if err == nil {
		err = json.NewEncoder(os.Stdout).Encode(answer)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		return 1
	}
	return 0
}

func provide(ctx context.Context, verb plugin.Verb, req plugin.Request) (answer []plugin.Machine, err error) {
	rack := hosts.Open(req.Model.Dir)
	machines, err := rack.Machines(ctx)
	switch {
	case err != nil:
		return nil, err
	case verb == plugin.Destroy && req.All:
		return nil, rack.Destroy(ctx)
	case verb == plugin.Destroy && len(machines) > 0:
		return nil, rack.Remove(ctx, req.ID)
	case verb == plugin.Destroy:
		return nil, nil
	case verb == plugin.Create:
		machines = slices.DeleteFunc(machines, func(m provider.Machine) bool { return m.ID != req.Machine.ID })
		if len(machines) == 0 {
			made, err := create(ctx, rack, req)
			if machines = append(machines, made.Machine); err != nil {
				return nil, err
			}
		} else if err := rack.Act(ctx, req.Machine.ID, provider.Start); err != nil {
			return nil, err
		}
	case verb != plugin.List:
		return nil, fmt.Errorf("there is no verb %q", verb)
	}
	for _, m := range machines {
		login := plugin.Login{Host: m.Address.String(), User: hosts.User}
		if verb == plugin.Create {
			key, err := rack.HostKey(ctx, m.ID)
			if login.HostKeys = []string{key}; err != nil {
				return nil, err
			}
		}
		answer = append(answer, plugin.Machine{ID: m.ID, Address: m.Address, SSH: login})
	}
	return answer, nil
}

func create(ctx context.Context, rack hosts.Rack, req plugin.Request) (none hosts.Host, err error) {
	cache, err := build.DefaultCache()
	p, built := (build.Variant{}).Cached(cache)
	if err != nil || !built {
		return none, errors.Join(errors.New("there is no payload"), err)
	}
	lock := flock.New(filepath.Join(req.Model.Dir, "lock"))
	if err := lock.Lock(); err != nil {
		return none, err
	}
	if err := errors.Join(rack.Prepare(ctx, p.Path("bin/runc")), lock.Unlock()); err != nil {
		return none, err
	}
	request, err := json.Marshal(req)
	if err := errors.Join(err, os.WriteFile(filepath.Join(req.Model.Dir, "order-"+req.Machine.ID), request, 0o600)); err != nil {
		return none, err
	}
	return rack.Add(ctx, req.Machine.ID, req.Machine.Hostname, req.Machine.AuthorizedKey)
}

func offerProvider(t *testing.T, name string) {
	self, err := os.Executable()
	h.Must(t, err)
	dir := t.TempDir()
	h.Must(t, os.Symlink(self, filepath.Join(dir, plugin.Prefix+name)))
	t.Setenv("PATH", dir+":"+os.Getenv("PATH"))
}

func TestContractFindsABreach(t *testing.T) {
	offerProvider(t, "sloppy")
	m := h.New(t)
	h.Contains(t, m.Fail(t, 1, "provider", "test", "sloppy", "--constraints", "cores=1"),
		"ok another model of the same name", "breaks the rule that destroy deletes one machine", "list gives the machines [0 1], not [1]")
	left, err := filepath.Glob(filepath.Join(m.Home, "*"))
	h.Must(t, err)
	h.Equal(t, "what the test left", fmt.Sprint(left), "[]")
}

func TestProviderProgram(t *testing.T) {
	offerProvider(t, "rack")
	t.Setenv("COVEN_PROVIDER_PROJECT", "leased")
	m := h.Deploy(t, h.File(t, "bundle.yaml", `
applications:
  master: {charm: coven-master, num_units: 1, constraints: mem=3G instance-type=large}
  worker: {charm: coven-worker, num_units: 1, constraints: cores=4}
relations: [["master:kube-control", "worker:kube-control"]]`), "--provider", "rack")
	m.Run(t, "add-unit", "worker")
	h.Equal(t, "nodes", m.Nodes(t), "master-0 worker-0 worker-1")
	dir := filepath.Join(m.Dir(), "remote", "providers", "rack")
	for id, want := range map[string]string{"0": `"memMiB":3072,"other":{"instance-type":"large"}`, "2": `"constraints":{"cores":4}`} {
		order, err := os.ReadFile(filepath.Join(dir, "order-"+id))
		h.Must(t, err)
		h.Contains(t, string(order), want, `"project":"leased"`, `"offline":true`)
	}
	h.Must(t, hosts.Open(dir).Act(t.Context(), "2", provider.Stop))
	m.Run(t, "machine", "start", "worker/1")
	m.Settle(t)
	m.Run(t, "remove-unit", "worker/1", "--no-prompt")
	machines, err := hosts.Open(dir).Machines(t.Context())
	h.Must(t, err)
	h.Equal(t, "the provider's machines", len(machines), 2)
}
