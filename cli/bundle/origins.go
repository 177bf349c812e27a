package bundle

// origins remembers where each value was last set, which Juju's merge does not.
type origins struct {
	bundle       origin
	applications map[string]*applicationOrigin
	machines     map[string]origin
	// machinesUnread and placementUnread are set when the machines section, or some
	// application's to, had a fault that is reported already.
	machinesUnread, placementUnread bool
	saas                            map[string]position
	// entries locates the entries of placement lists and relations by their
	// address, since equal ones may stand in several places. The merge moves
	// those lists whole and never copies them.
	entries map[*string]position
}

func newOrigins() *origins {
	return &origins{
		bundle:       newOrigin(position{}),
		applications: map[string]*applicationOrigin{},
		saas:         map[string]position{},
		entries:      map[*string]position{},
	}
}

// origin locates a mapping and its keys.
type origin struct {
	at   position
	keys map[string]position
}

func newOrigin(at position) origin { return origin{at: at, keys: map[string]position{}} }

// of locates a key, or the mapping when no document sets the key.
func (o origin) of(key string) position {
	if at, ok := o.keys[key]; ok {
		return at
	}
	return o.at
}

type applicationOrigin struct {
	origin
	options map[string]position
	// endpoints are those that bindings and exposed-endpoints name.
	endpoints []field
	// overlaid is set when an overlay adds the application.
	overlaid bool
	// builtIn is set when Coven does the application's job without its units.
	builtIn bool
	// badCharm and badCount are set when the value is already reported.
	badCharm, badCount bool
}
