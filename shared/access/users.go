package access

import (
	"coven/shared/catalog"
	"coven/shared/ledger"
)

// User is a user as the lists show them.
type User struct {
	Name string `json:"name"`
	// Identity is their name in Kubernetes, and so in the audit log.
	Identity string `json:"identity"`
	ledger.Rights
	Added ledger.Stamp `json:"added,omitzero"`
}

// Users lists the users, oldest first. The shared identity is one of them until it is removed.
func Users(l ledger.Ledger) []User {
	users := []User{}
	if !l.Access.SharedRemoved {
		users = append(users, User{Name: ledger.SharedIdentity, Identity: ledger.SharedIdentity, Rights: ledger.Rights{Role: catalog.ClusterAdmin}})
	}
	for _, u := range l.Access.Users {
		users = append(users, User{u.Name, u.Identity(), u.Rights, u.Added})
	}
	return users
}
