package catalog

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
)

// OptRefuseRemoved has the API servers check each caller against the removals.
const OptRefuseRemoved = "refuse-removed"

// AccessSettings are the options that say how access is taken back.
type AccessSettings struct {
	RefuseRemoved bool
}

var accessOptions = []Option{{
	Name: OptRefuseRemoved,
	Description: "Whether the API servers refuse every request of a removed user, operator or unit. With false these lose the rights that Coven gave, " +
		"and every write; but a removed node can still read what any node may, and users can have no groups. A change restarts the API servers and the kubelets.",
	Default: "true",
	Before:  new("false"),
	parse:   into(ParseBool, func(s *Settings, v bool) { s.Access.RefuseRemoved = v }),
}}

// The actions on who has access, and their parameters.
const (
	ActAddUser    = "add-user"
	ActRemoveUser = "remove-user"
	ActUsers      = "users"
	ActOperators  = "operators"

	ParamName      = "name"
	ParamRole      = "role"
	ParamNamespace = "namespace"
	ParamGroup     = "group"
	ParamUser      = "user"
	ParamTTL       = "ttl"
)

var userName = Param{Name: ParamName, Type: String, Description: "The user's name.", Required: true}

var accessActions = []Action{
	{
		Name:        ActAddUser,
		Description: "Give a person a name and a role in the cluster.",
		Params: []Param{
			userName,
			{Name: ParamRole, Type: String, Description: "view, edit, admin or cluster-admin.", Required: true},
			{Name: ParamNamespace, Type: String, Description: "The namespaces in which the role holds, separated by commas or spaces. Without it the role holds in all.", NotEmpty: true},
			{Name: ParamGroup, Type: String, Description: "Groups for your own role bindings, separated by commas or spaces."},
		},
	},
	{
		Name:        ActGetKubeconfig,
		Description: "Write a kubeconfig to a root-only file, and return its path.",
		Params: []Param{
			{Name: ParamUser, Type: String, Description: "The user that it is for. Without it the kubeconfig is an administrator's.", NotEmpty: true},
			{Name: ParamTTL, Type: String, Description: "How long it lasts, such as 8h or 30d. Without it a user's lasts 90 days, and an administrator's a year.", NotEmpty: true},
		},
		Check: func(args Args) error { _, err := ParseTTL(args[ParamTTL]); return err },
	},
	{Name: ActOperators, Description: "List who may operate the model."},
	{Name: ActRemoveUser, Description: "Shut a user out, with every kubeconfig of theirs.", Params: []Param{userName}},
	{Name: ActUsers, Description: "List the users, with their roles."},
}

// List reads a parameter whose items are separated by commas or spaces.
func (a Args) List(name string) []string { return items(a[name]) }

// The lives of kubeconfigs.
const (
	UserTTL = 90 * day
	MaxTTL  = 365 * day

	day = 24 * time.Hour
)

// ParseTTL reads how long a kubeconfig is to last. It is zero for no text.
func ParseTTL(s string) (time.Duration, error) {
	if s == "" {
		return 0, nil
	}
	ttl, _ := time.ParseDuration(s)
	if number, inDays := strings.CutSuffix(s, "d"); inDays {
		// Text that is no number gives zero, and too large a number more than a year.
		days, _ := strconv.ParseUint(number, 10, 16)
		ttl = time.Duration(days) * day
	}
	if ttl < time.Second || ttl > MaxTTL {
		return 0, fmt.Errorf("%.40q is not a time from 1s to 365d; write the like of 8h or 30d", s)
	}
	return ttl, nil
}

// UserRole is one of the ClusterRoles that Kubernetes has for people.
type UserRole string

// ClusterAdmin may do everything.
const ClusterAdmin UserRole = "cluster-admin"

// Check refuses any other role.
func (r UserRole) Check() error {
	if !slices.Contains([]UserRole{"view", "edit", "admin", ClusterAdmin}, r) {
		return fmt.Errorf("%.40q is not a role; give view, edit, admin or cluster-admin", r)
	}
	return nil
}

var (
	// A name must fit, with its prefix and its serial number, in the 64 characters of a certificate's common name.
	personName = regexp.MustCompile(`^[a-z0-9]([a-z0-9._@-]{0,38}[a-z0-9])?$`)
	groupName  = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9:._@/-]{0,63}$`)
)

// CheckPersonName refuses what cannot be the name of a user or an operator.
func CheckPersonName(name string) error {
	if !personName.MatchString(name) {
		return fmt.Errorf("%.60q is not a name; use up to 40 lower-case letters and digits, with . _ @ or - between them", name)
	}
	return nil
}

// CheckGroup refuses the groups of Kubernetes and of Coven. Some of those have rights that no removal could take back.
func CheckGroup(group string) error {
	if !groupName.MatchString(group) {
		return fmt.Errorf("%.80q is not a group's name; use up to 64 letters, digits and : . _ @ / -", group)
	}
	if owner, _, prefixed := strings.Cut(strings.ToLower(group), ":"); prefixed && slices.Contains([]string{"system", "kubeadm", "coven"}, owner) {
		return fmt.Errorf("groups that start with %s: are the cluster's own; choose another name, and give rights with the role", owner)
	}
	return nil
}
