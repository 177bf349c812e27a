package remote

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"path/filepath"
	"slices"
	"strings"

	"coven/cli/provider"
	"coven/cli/provider/plugin"
)

// contractTest is one run of Verify.
type contractTest struct {
	machines *Provider
	program  plugin.Program
	model    plugin.Model
	orders   []provider.Order
	made     [2]*Candidate
}

// Verify holds a provider's program to the contract, on two real machines that
// it then destroys. cfg.Dir must be empty. passed gets each rule that holds.
func Verify(ctx context.Context, cfg Config, constraints provider.Constraints, passed func(rule string)) (err error) {
	t := contractTest{machines: Open(cfg)}
	if err := t.machines.Configure(provider.Source{}, nil); err != nil {
		return err
	}
	if t.program, t.model, err = t.machines.plugins.find(cfg.Provider); err != nil {
		return err
	}
	for _, id := range []string{"0", "1"} {
		t.orders = append(t.orders, provider.Order{ID: id, Cloud: cfg.Provider, Hostname: "contract-" + id, Constraints: constraints})
	}
	defer func() {
		if failure := t.machines.Destroy(context.WithoutCancel(ctx)); failure != nil {
			err = errors.Join(err, fmt.Errorf("machines with the tag %s may be left: %w", t.model.Tag, failure))
		}
	}()
	for _, rule := range []struct {
		text  string
		check func(context.Context) error
	}{
		{"an unknown version or verb is refused", t.refuses},
		{"a new model has no machines", func(ctx context.Context) error { return t.lists(ctx, t.model) }},
		{"two machines are made at once, and let the key in as root", t.creates},
		{"each can be a node, has its name and address, and meets the constraints", t.fit},
		{"they reach each other", t.connected},
		{"create is safe to repeat", t.repeats},
		{"list has both", func(ctx context.Context) error { return t.lists(ctx, t.model, "0", "1") }},
		{"another model of the same name neither sees nor destroys them", t.apart},
		{"destroy deletes one machine, and is safe to repeat", t.destroysOne},
		{"destroy deletes all, and is safe to repeat", t.destroysAll},
	} {
		if err := rule.check(ctx); err != nil {
			return fmt.Errorf("%s%s breaks the rule that %s: %w", plugin.Prefix, cfg.Provider, rule.text, err)
		}
		passed(rule.text)
	}
	return nil
}

func (t *contractTest) refuses(ctx context.Context) error {
	if _, err := t.program.Call(ctx, plugin.List, plugin.Request{Version: 1 << 20, Model: t.model}); err == nil {
		return errors.New("it took a version that does not exist")
	}
	if _, err := t.program.Call(ctx, "no-such-verb", plugin.Request{Version: plugin.Version, Model: t.model}); err == nil {
		return errors.New("it took a verb that does not exist")
	}
	return nil
}

func (t *contractTest) lists(ctx context.Context, model plugin.Model, want ...string) error {
	machines, err := t.program.List(ctx, model)
	var ids []string
	for _, m := range machines {
		ids = append(ids, m.ID)
	}
	if slices.Sort(ids); err == nil && !slices.Equal(ids, want) {
		err = fmt.Errorf("list gives the machines %v, not %v", ids, want)
	}
	return err
}

func (t *contractTest) creates(ctx context.Context) error {
	return errors.Join(provider.Each(atOnce, t.orders, func(i int, o provider.Order) (err error) {
		t.made[i], err = t.machines.reach(ctx, o, func(string) {})
		return err
	})...)
}

func (t *contractTest) fit(ctx context.Context) error {
	for i, c := range t.made {
		want := t.orders[i]
		if faults := c.Faults(Needs{Arch: c.facts.arch, Node: true}); faults != nil {
			return fmt.Errorf("%s: %s", c, strings.Join(faults, "; "))
		}
		out, err := run(ctx, c.client, sh(sizeScript)...)
		if err != nil {
			return err
		}
		var cores, kib, blocks, size uint64
		if _, err := fmt.Sscan(out, &cores, &kib, &blocks, &size); err != nil {
			return fmt.Errorf("cannot read the size of %s: %w", c, err)
		}
		// The kernel and the file system take their share.
		short := func(have, want uint64) bool { return have < want*85/100 }
		switch name, _, _ := strings.Cut(c.Node(), "."); {
		case !strings.HasPrefix(name, want.Hostname):
			return fmt.Errorf("%s is named %s, which does not start with %s", c, c.Node(), want.Hostname)
		case cores < want.Constraints.Cores || short(kib>>10, want.Constraints.MemMiB) || short(blocks*size>>20, want.Constraints.RootDiskMiB):
			return fmt.Errorf("%s has only %d cores, %d MiB of memory and %d MiB of disk", c, cores, kib>>10, blocks*size>>20)
		case want.Constraints.Arch != "" && c.facts.arch != want.Constraints.Arch:
			return fmt.Errorf("%s is %s", c, c.facts.arch)
		}
	}
	if t.made[0].Address() == t.made[1].Address() {
		return fmt.Errorf("both have the address %s", t.made[0].Address())
	}
	return nil
}

// connected counts a refusal as an answer, since nothing need listen there yet.
func (t *contractTest) connected(ctx context.Context) error {
	for i, c := range t.made {
		other := netip.AddrPortFrom(t.made[1-i].Address(), 10250)
		_, err := run(ctx, c.client, sh(connectScript, other.Addr().String(), fmt.Sprint(other.Port()))...)
		if err != nil {
			return fmt.Errorf("cannot reach %s %w", other, err)
		}
	}
	return nil
}

func (t *contractTest) repeats(ctx context.Context) error {
	const mark = "/var/tmp/coven-contract"
	if _, err := run(ctx, t.made[0].client, "touch", mark); err != nil {
		return err
	}
	// A connection that is open would not tell if the login had changed.
	t.made[0].client.Close(ctx)
	again, err := t.machines.reach(ctx, t.orders[0], func(string) {})
	if err != nil {
		return err
	}
	if _, err := run(ctx, again.client, "test", "-e", mark); err != nil || again.record != t.made[0].record {
		return errors.Join(errors.New("the second create gave another machine"), err)
	}
	return nil
}

func (t *contractTest) apart(ctx context.Context) error {
	other := t.model
	other.Dir, other.Tag = filepath.Join(t.machines.cfg.Dir, "other"), strings.Map(func(r rune) rune {
		if r == '0' {
			return '1'
		}
		return '0'
	}, other.Tag[:1])+other.Tag[1:]
	if err := errors.Join(t.lists(ctx, other), t.program.Destroy(ctx, other, "0"), t.program.DestroyAll(ctx, other)); err != nil {
		return err
	}
	return t.lists(ctx, t.model, "0", "1")
}

// gone tries a new login, since an open connection can outlast its machine.
func (t *contractTest) gone(ctx context.Context, c *Candidate) error {
	c.client.Close(ctx)
	if _, err := run(ctx, c.client, "true"); err == nil {
		return fmt.Errorf("%s still lets the key in", c)
	}
	return ctx.Err()
}

func (t *contractTest) destroysOne(ctx context.Context) error {
	if err := errors.Join(t.program.Destroy(ctx, t.model, "0"), t.program.Destroy(ctx, t.model, "0")); err != nil {
		return err
	}
	_, err := run(ctx, t.made[1].client, "true")
	return errors.Join(err, t.lists(ctx, t.model, "1"), t.gone(ctx, t.made[0]))
}

func (t *contractTest) destroysAll(ctx context.Context) error {
	if err := errors.Join(t.program.DestroyAll(ctx, t.model), t.program.DestroyAll(ctx, t.model)); err != nil {
		return err
	}
	return errors.Join(t.lists(ctx, t.model), t.gone(ctx, t.made[1]))
}
