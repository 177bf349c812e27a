package ledger

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/api/validate/content"

	"coven/shared/catalog"
	"coven/shared/spec"
	"coven/shared/suggest"
)

const (
	// maxPeople bounds the users, and the operators.
	maxPeople = 1000
	// maxUserItems bounds a user's namespaces, and their groups.
	maxUserItems = 32
	// keptRemovals is how many removed people the ledger names. Their serial numbers keep out the earlier ones.
	keptRemovals = 64
	// restoreGap is how many serial numbers a restore skips, since it may have forgotten some that were given out.
	restoreGap = 10_000
)

// Access says who, besides the units, may use the cluster.
//
// Kubernetes cannot recall a certificate. So each holder gets a serial number that is never given
// again, as a part of their name in Kubernetes. A number that nobody here has any more was removed.
type Access struct {
	// LastSerial is the highest number that was given out.
	LastSerial uint64 `json:"lastSerial,omitempty"`
	Users      []User `json:"users,omitempty"`
	// Operators names keys of the ledger's Operators. An earlier Coven named none.
	Operators []Operator `json:"operators,omitempty"`
	// Readers has the serial numbers of the metrics' readers, but for those that the first ledger or an earlier Coven listed.
	Readers map[string]uint64 `json:"readers,omitempty"`
	// SharedRemoved is set once SharedIdentity is shut out, and in every model that never had it.
	SharedRemoved bool `json:"sharedRemoved,omitempty"`
	// Removed lists the people who were removed last, oldest first.
	Removed []RemovedPerson `json:"removed,omitempty"`
}

// SharedIdentity is the one name in Kubernetes that an earlier Coven gave to all administrators.
const SharedIdentity = "coven:operator"

// identity is a holder's name in Kubernetes.
func identity(kind, name string, serial uint64) string {
	if serial == 0 {
		return "coven:" + kind + ":" + name
	}
	return fmt.Sprintf("coven:%s:%s:%d", kind, name, serial)
}

// Stamp says who made a change, and when.
type Stamp struct {
	By   string    `json:"by,omitempty"`
	Time time.Time `json:"time,omitzero"`
}

// Rights is what a user may do.
type Rights struct {
	Role catalog.UserRole `json:"role"`
	// Namespaces are those in which the role holds. With none it holds in all.
	Namespaces []string `json:"namespaces,omitempty"`
	Groups     []string `json:"groups,omitempty"`
}

// User is a person who may use Kubernetes, and not the model.
type User struct {
	Name   string `json:"name"`
	Serial uint64 `json:"serial"`
	Rights
	Added Stamp `json:"added,omitzero"`
}

// Identity is the user's name in Kubernetes.
func (u User) Identity() string { return identity("user", u.Name, u.Serial) }

// RemovedPerson remembers a user or an operator, so that they can be told of their removal.
type RemovedPerson struct {
	Name     string `json:"name"`
	Identity string `json:"identity"`
	// Key is an operator's.
	Key     Key   `json:"key,omitzero"`
	Removed Stamp `json:"removed,omitzero"`
}

// ReaderIdentity is the name in Kubernetes of a reader of the metrics.
func (a Access) ReaderIdentity(reader string) string {
	return identity("metrics", reader, a.Readers[reader])
}

// User returns the user of that name.
func (a Access) User(name string) (User, error) {
	var names []string
	for _, u := range a.Users {
		if u.Name == name {
			return u, nil
		}
		names = append(names, u.Name)
	}
	if a.removedUser(name) {
		return User{}, fmt.Errorf("user %s was removed", name)
	}
	if names == nil {
		return User{}, fmt.Errorf("there is no user %.60q, nor any other; add one with add-user", name)
	}
	return User{}, fmt.Errorf("there is no user %.60q; %s", name, suggest.Hint(name, names))
}

func (a Access) removedUser(name string) bool {
	return slices.ContainsFunc(a.Removed, func(r RemovedPerson) bool { return r.Name == name && r.Key == Key{} })
}

func (a *Access) takeSerial() uint64 {
	a.LastSerial++
	return a.LastSerial
}

func (a *Access) noteRemoval(r RemovedPerson) {
	a.Removed = append(slices.Clone(a.Removed[max(0, len(a.Removed)+1-keptRemovals):]), r)
}

func (a *Access) removeShared(at Stamp) {
	if !a.SharedRemoved {
		a.SharedRemoved = true
		a.noteRemoval(RemovedPerson{Name: SharedIdentity, Identity: SharedIdentity, Removed: at})
	}
}

// Check refuses rights that cannot be given, or could not be taken back.
func (r Rights) Check() error {
	errs := []error{r.Role.Check()}
	if len(r.Namespaces) > maxUserItems || len(r.Groups) > maxUserItems {
		return fmt.Errorf("a user has at most %d namespaces and %[1]d groups; bind a group in further namespaces", maxUserItems)
	}
	if r.Role == catalog.ClusterAdmin && len(r.Namespaces) > 0 {
		errs = append(errs, errors.New("cluster-admin holds in the whole cluster; for a namespace, give the role admin"))
	}
	for _, namespace := range r.Namespaces {
		if len(content.IsDNS1123Label(namespace)) > 0 {
			errs = append(errs, fmt.Errorf("%.80q is not a namespace's name; use lower-case letters, digits and inner dashes", namespace))
		}
	}
	for _, group := range r.Groups {
		errs = append(errs, catalog.CheckGroup(group))
	}
	return errors.Join(errs...)
}

// AddUser returns the ledger with a new user. It is safe to repeat.
func AddUser(l Ledger, name string, r Rights, at Stamp) (Ledger, error) {
	if err := errors.Join(catalog.CheckPersonName(name), r.Check()); err != nil {
		return l, err
	}
	r.Namespaces, r.Groups = slices.Compact(slices.Sorted(slices.Values(r.Namespaces))), slices.Compact(slices.Sorted(slices.Values(r.Groups)))
	if old, err := l.Access.User(name); err == nil {
		if old.Role == r.Role && slices.Equal(old.Namespaces, r.Namespaces) && slices.Equal(old.Groups, r.Groups) {
			return l, nil
		}
		return l, fmt.Errorf("user %s exists, with other rights; remove the user, and add them again", name)
	}
	return revise(l, func(n *Ledger) error {
		if len(n.Access.Users) >= maxPeople {
			return fmt.Errorf("a model holds at most %d users; for more, connect an OpenID provider", maxPeople)
		}
		// A restore may go back to the options of the last finished rollout, so those must refuse removed users too.
		if len(r.Groups) > 0 && l.Spec.RefusesRemoved() && !l.Rollout.Addons.Spec().RefusesRemoved() {
			return fmt.Errorf("a user with groups needs %s on every master; wait for the rollout to end", catalog.OptRefuseRemoved)
		}
		n.Access.Users = append(slices.Clone(n.Access.Users), User{Name: name, Serial: n.Access.takeSerial(), Rights: r, Added: at})
		return errors.Join(checkGroups(*n), checkRoom(*n, l))
	})
}

// RemoveUser returns the ledger without a user, or without SharedIdentity. It is safe to repeat.
func RemoveUser(l Ledger, name string, at Stamp) (Ledger, error) {
	return revise(l, func(n *Ledger) error {
		switch u, err := n.Access.User(name); {
		case name == SharedIdentity:
			n.Access.removeShared(at)
		case err == nil:
			n.Access.Users = slices.DeleteFunc(slices.Clone(n.Access.Users), func(other User) bool { return other.Name == name })
			n.Access.noteRemoval(RemovedPerson{Name: name, Identity: u.Identity(), Removed: at})
		case !n.Access.removedUser(name):
			return err
		}
		return nil
	})
}

// checkGroups refuses a user with groups while the API servers would let such a user read on after a removal.
func checkGroups(l Ledger) error {
	i := slices.IndexFunc(l.Access.Users, func(u User) bool { return len(u.Groups) > 0 })
	if i < 0 || l.Spec.RefusesRemoved() {
		return nil
	}
	need := "the masters' option " + catalog.OptRefuseRemoved + "=true"
	if flag := l.Spec.OwnAuthorization(); flag != "" {
		need = catalog.OptAPIArgs + " without " + flag
	}
	return fmt.Errorf("user %s would keep the rights of their groups after a removal; a user with groups needs %s", l.Access.Users[i].Name, need)
}

// numberReaders gives a serial number to each reader that the spec newly lists.
func numberReaders(l *Ledger, old spec.Spec) {
	now, before := l.Spec.MetricsReaders(), old.MetricsReaders()
	if slices.Equal(now, before) {
		return
	}
	serials := map[string]uint64{}
	maps.Copy(serials, l.Access.Readers)
	maps.DeleteFunc(serials, func(reader string, _ uint64) bool { return !slices.Contains(now, reader) })
	for _, reader := range now {
		if !slices.Contains(before, reader) {
			serials[reader] = l.Access.takeSerial()
		}
	}
	l.Access.Readers = serials
}

// serialAfterRestore skips the serial numbers that a restore may have forgotten. It grows with the
// clock, by one every ten seconds, so that two restores of one backup do not give out the same.
func serialAfterRestore(last uint64, now time.Time) uint64 {
	elapsed := now.Sub(time.Date(2026, time.January, 1, 0, 0, 0, 0, time.UTC))
	return max(last+restoreGap, uint64(max(0, elapsed/(10*time.Second))))
}
