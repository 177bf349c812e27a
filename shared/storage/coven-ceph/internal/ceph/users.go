//go:build ceph

package ceph

import (
	"context"
	"fmt"
	"maps"
	"strings"
	"syscall"

	"coven/shared/storage"
)

// users lists those that Coven has made for a cluster.
func (s session) users(cluster string) (users []storage.User, err error) {
	var reply struct {
		All []struct{ Entity string } `json:"auth_dump"`
	}
	err = s.monCommand(command{Prefix: "auth ls"}, &reply)
	for _, entry := range reply.All {
		if name, isClient := strings.CutPrefix(entry.Entity, "client."); isClient {
			if u, own := storage.ParseUser(cluster, name); own {
				users = append(users, u)
			}
		}
	}
	return users, err
}

// prepareUsers makes the users of the newest generation, and deals with the earlier ones.
func (s session) prepareUsers(want storage.Preparation, p *storage.Prepared) error {
	existing, err := s.users(want.Cluster)
	// An administrator who may not list the users can still make the first ones.
	if err != nil && (!denied(err) || want.Generation > 0) {
		return err
	}
	p.Generation = want.Generation
	for _, u := range existing {
		p.Generation = max(p.Generation, u.Generation)
	}
	name := func(node bool) string {
		return storage.User{Cluster: want.Cluster, Node: node, Generation: p.Generation}.Name()
	}
	if p.Node, err = s.ensureUser(name(true), storage.NodeCapabilities(want.Pool, want.FileSystem)); err != nil {
		return err
	}
	if p.Controller, err = s.ensureUser(name(false), storage.OwnControllerCapabilities(want.Pool, want.FileSystem)); err != nil {
		return err
	}
	for _, u := range existing {
		if u.Generation == p.Generation {
			continue
		}
		left := true
		if want.Retire && want.Generation == p.Generation {
			if left, err = s.retire(u, want); err != nil {
				return err
			}
		}
		if left {
			p.Former = append(p.Former, u.Name())
		}
	}
	return nil
}

// retire deletes a user, or limits it to the machines that still need it.
func (s session) retire(u storage.User, want storage.Preparation) (left bool, err error) {
	entity, addresses := "client."+u.Name(), storage.AddressesNeeding(want.Holders, u.Name())
	if !u.Node || len(addresses) == 0 {
		return false, s.monCommand(command{Prefix: "auth rm", Entity: entity}, nil)
	}
	return true, s.monCommand(command{Prefix: "auth caps", Entity: entity, Caps: storage.NodeCapabilities(want.Pool, want.FileSystem, addresses...)}, nil)
}

// MayBlocklist reports whether the monitors would let this user blocklist a client. It asks them for an address that
// is malformed, which they notice only after they have checked the user's rights.
func (c Cluster) MayBlocklist(ctx context.Context) (may bool, err error) {
	err = c.withSession(ctx, func(s session) error {
		err := s.blocklist("nowhere/1")
		if may = isErrno(err, syscall.EINVAL); may || denied(err) {
			return nil
		}
		return err
	})
	return may, err
}

func (s session) ensureUser(name string, capabilities []string) (storage.Credential, error) {
	var users []struct {
		Key  string            `json:"key"`
		Caps map[string]string `json:"caps"`
	}
	entity := "client." + name
	err := s.monCommand(command{Prefix: "auth get", Entity: entity}, &users)
	if isErrno(err, syscall.ENOENT) {
		err = s.monCommand(command{Prefix: "auth get-or-create", Entity: entity, Caps: capabilities}, &users)
	}
	if err == nil && len(users) != 1 {
		err = fmt.Errorf("the monitors list %d users named %s", len(users), entity)
	}
	if err != nil {
		return storage.Credential{}, err
	}
	wanted := map[string]string{}
	for i := 0; i < len(capabilities); i += 2 {
		wanted[capabilities[i]] = capabilities[i+1]
	}
	if !maps.Equal(users[0].Caps, wanted) {
		err = s.monCommand(command{Prefix: "auth caps", Entity: entity, Caps: capabilities}, nil)
	}
	return storage.Credential{User: name, Key: users[0].Key}, err
}
