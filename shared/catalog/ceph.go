package catalog

import (
	"encoding/base64"
	"errors"
	"fmt"
	"regexp"
	"strings"
)

// The names of Ceph's options and actions.
const (
	OptCephMonitors   = "ceph-monitors"
	OptCephUser       = "ceph-user"
	OptCephKey        = "ceph-key"
	OptCephPool       = "ceph-pool"
	OptCephFileSystem = "ceph-filesystem"

	ActUnfence = "unfence"
)

// cephInterface is that of Juju's ceph-mon charm too.
const cephInterface = "ceph-client"

var cephOptions = []Option{
	{
		Name:        OptCephMonitors,
		Description: "Monitors of an existing Ceph, as HOST or HOST:PORT separated by spaces. Leave it empty if Ceph is related.",
		parse:       into(ParseMonitors, func(s *Settings, v []string) { s.CephMonitors = v }),
	},
	{
		Name:        OptCephUser,
		Description: "User of that Ceph, without \"client.\". An administrator is used only to make the pool and limited users.",
		Default:     "admin",
		parse:       into(parseCephUser, func(s *Settings, v string) { s.CephUser = v }),
	},
	{Name: OptCephKey, Description: "That user's key, as \"ceph auth get-key\" prints it.", Secret: true, parse: secret(parseCephKey)},
	{
		Name:        OptCephPool,
		Description: "Ceph pool for RBD volumes.",
		Default:     "coven",
		parse:       into(parseCephName, func(s *Settings, v string) { s.CephPool = v }),
	},
	{
		Name:        OptCephFileSystem,
		Description: "Ceph file system for CephFS volumes.",
		Default:     "coven",
		parse:       into(parseCephName, func(s *Settings, v string) { s.CephFileSystem = v }),
	},
}

var unfence = Action{
	Name:        ActUnfence,
	Description: "Lift the Ceph fence of a removed unit, whose machine you know to be off for good or restarted.",
	Params:      []Param{{Name: ParamUnit, Type: String, Description: "The unit, such as worker/1.", Required: true}},
}

var cephDev = Charm{
	Name:      "ceph-dev",
	Role:      Ceph,
	Summary:   "A one-unit Ceph on a file, with no redundancy: not for production",
	Ports:     Ports{Gossip: 7740, API: 7741, Metrics: 7742},
	Endpoints: []Endpoint{{Name: CephClient, Interface: cephInterface, Side: Provides}},
	Actions:   []Action{dump},
}

// ParseMonitors reads the ceph-monitors option. It puts IPv6 addresses in brackets.
func ParseMonitors(s string) ([]string, error) {
	monitors := strings.Fields(strings.ReplaceAll(s, ",", " "))
	for i, m := range monitors {
		if _, err := ParseEndpoint(m); err != nil {
			return nil, fmt.Errorf("%q is not a monitor; write HOST or HOST:PORT, like 10.0.0.5 or mon.example.com:6789", m)
		}
		if isAddress(m) && strings.Contains(m, ":") {
			monitors[i] = "[" + m + "]"
		}
	}
	return monitors, nil
}

// cephName is what can stand in a capability with no quoting.
var cephName = regexp.MustCompile(`^[A-Za-z0-9_][A-Za-z0-9_.-]{0,99}$`)

func parseCephName(s string) (string, error) {
	if !cephName.MatchString(s) {
		return s, fmt.Errorf("%q is not a name that Coven can use in Ceph; use letters, digits, '_', '.' and '-'", s)
	}
	return s, nil
}

func parseCephUser(s string) (string, error) {
	if name, prefixed := strings.CutPrefix(s, "client."); prefixed {
		return s, fmt.Errorf("%q has a prefix; write %s", s, name)
	}
	return parseCephName(s)
}

// parseCephKey never quotes the value.
func parseCephKey(s string) (string, error) {
	// A key has a type, a time, a length and at least 16 bytes.
	if raw, err := base64.StdEncoding.DecodeString(s); s != "" && (err != nil || len(raw) < 28 || strings.ContainsAny(s, "\r\n")) {
		return "", errors.New("it is not a Ceph key; give the one line that \"ceph auth get-key\" prints")
	}
	return s, nil
}
