package ceph

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"

	"coven/shared/host"
)

// ReplaceAdminKey gives client.admin a new key, as part of the rotation to a generation. It is safe to repeat: it acts
// as the monitor's own user, so it works whichever key an interrupted call has left in Ceph.
func (c Cluster) ReplaceAdminKey(ctx context.Context, run Runner, generation int) error {
	admin := users[slices.IndexFunc(users, func(u user) bool { return u.name == "client."+adminUser })]
	c.Keys, c.AdminGeneration = maps.Clone(c.Keys), generation
	c.Keys[admin.name] = newKey()
	next := host.Secret(c.path("keyring.new"), c.keyring(admin))
	if err := next.Write(); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, commandTimeout)
	defer cancel()
	_, err := run(ctx, "ceph", "--conf", os.DevNull, "--mon-host", c.monitorVector(), "--name", "mon.", "--keyring", c.path(string(Mon), "keyring"),
		"auth", "import", "--in-file", next.Path)
	if err != nil {
		return errors.Join(fmt.Errorf("cannot replace the administrator's key: %w", err), os.Remove(next.Path))
	}
	if err := host.Save(c.path(identityFile), c.Identity); err != nil {
		return err
	}
	return os.Rename(next.Path, c.path(admin.home, "keyring"))
}
