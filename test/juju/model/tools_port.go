package model

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

type portRange struct {
	from, to int
	protocol string
}

// ports holds the endpoints for which each range is open, with "*" for all.
// The lists are replaced and never changed, so a shallow copy is enough.
type ports map[portRange][]string

var portPattern = regexp.MustCompile(`^(\d{1,5})(?:-(\d{1,5}))?(?:/(tcp|udp))?$`)

func parsePorts(text string) (portRange, error) {
	if text = strings.ToLower(text); text == "icmp" {
		return portRange{protocol: text}, nil
	}
	if m := portPattern.FindStringSubmatch(text); m != nil {
		from, _ := strconv.Atoi(m[1]) // The pattern lets only numbers through.
		to, _ := strconv.Atoi(cmp.Or(m[2], m[1]))
		if 1 <= from && from <= to && to <= 65535 {
			return portRange{from, to, cmp.Or(m[3], "tcp")}, nil
		}
	}
	return portRange{}, usage("invalid port range %q", text)
}

func (p portRange) String() string {
	switch {
	case p.protocol == "icmp":
		return p.protocol
	case p.from == p.to:
		return fmt.Sprintf("%d/%s", p.from, p.protocol)
	}
	return fmt.Sprintf("%d-%d/%s", p.from, p.to, p.protocol)
}

func (p portRange) overlaps(q portRange) bool {
	return p.protocol == q.protocol && p.from <= q.to && q.from <= p.to
}

func (p ports) list(withEndpoints bool) []string {
	list := []string{}
	for _, r := range slices.SortedFunc(maps.Keys(p), func(a, b portRange) int {
		return cmp.Or(cmp.Compare(a.protocol, b.protocol), cmp.Compare(a.from, b.from))
	}) {
		if withEndpoints {
			list = append(list, fmt.Sprintf("%s (%s)", r, strings.Join(p[r], ", ")))
		} else {
			list = append(list, r.String())
		}
	}
	return list
}

// portChange reads the arguments of open-port and close-port. Neither may touch
// another unit's range on the machine, or a part of the unit's own.
func (c *call) portChange() (portRange, []string, error) {
	endpoints := c.flags.StringSlice("endpoints", []string{"*"}, "")
	if err := c.parse(1, 1); err != nil {
		return portRange{}, nil, err
	}
	r, err := parsePorts(c.arg(0))
	if err != nil {
		return r, nil, err
	}
	for _, name := range *endpoints {
		if c.flags.Changed("endpoints") && !c.Charm.hasEndpoint(name) {
			return r, nil, usage("endpoint %q not found", name)
		}
	}
	for _, u := range c.s.records.unitsOn(c.unit.machine) {
		open := u.ports
		if u == c.unit {
			open = c.ports
		}
		for other := range open {
			if other.overlaps(r) && (u != c.unit || other != r) {
				return r, nil, fmt.Errorf("port range %s conflicts with %s (unit %q)", r, other, u.name)
			}
		}
	}
	return r, *endpoints, nil
}

func openPort(c *call) error {
	r, endpoints, err := c.portChange()
	if err == nil {
		c.ports[r] = slices.Compact(slices.Sorted(slices.Values(slices.Concat(c.ports[r], endpoints))))
	}
	return err
}

func closePort(c *call) error {
	r, endpoints, err := c.portChange()
	if err != nil {
		return err
	}
	open := slices.Clone(c.ports[r])
	if slices.Contains(open, "*") {
		open = sortedKeys(c.Charm.Meta().CombinedRelations())
	}
	c.ports[r] = slices.DeleteFunc(open, func(name string) bool { return slices.Contains(endpoints, name) })
	if len(c.ports[r]) == 0 || slices.Contains(endpoints, "*") {
		delete(c.ports, r)
	}
	return nil
}

func openedPorts(c *call) error {
	endpoints := c.flags.Bool("endpoints", false, "")
	if err := c.parseQuery(0, 0); err != nil {
		return err
	}
	return c.print(c.ports.list(*endpoints))
}
