package netpol

// index finds the endpoints that a selector picks, without trying every one. Its lists hold positions in Endpoints, in order.
type index struct {
	Cluster
	all         []int
	byNamespace map[string][]int
	// byLabel is by key and then by value. It has only the keys that selectors have asked for.
	byLabel map[string]map[string][]int
	found   map[string][]int
}

func newIndex(c Cluster) *index {
	x := &index{Cluster: c, all: make([]int, len(c.Endpoints)), byNamespace: map[string][]int{}, byLabel: map[string]map[string][]int{}, found: map[string][]int{}}
	for i, e := range c.Endpoints {
		x.all[i] = i
		x.byNamespace[e.Pod.Namespace] = append(x.byNamespace[e.Pod.Namespace], i)
	}
	return x
}

func (x *index) find(s selector) []int {
	found, done := x.found[s.key]
	if !done {
		for _, i := range x.candidates(s) {
			if x.selects(s, x.Endpoints[i].Pod) {
				found = append(found, i)
			}
		}
		x.found[s.key] = found
	}
	return found
}

// candidates returns the shortest list that has all that a selector picks.
func (x *index) candidates(s selector) []int {
	shortest := x.all
	if s.namespaces == nil {
		shortest = x.byNamespace[s.namespace]
	}
	requirements, _ := s.pods.Requirements()
	for _, r := range requirements {
		if value, exact := s.pods.RequiresExactMatch(r.Key()); exact {
			if list := x.withLabel(r.Key())[value]; len(list) < len(shortest) {
				shortest = list
			}
		}
	}
	return shortest
}

func (x *index) withLabel(key string) map[string][]int {
	byValue := x.byLabel[key]
	if byValue == nil {
		byValue = map[string][]int{}
		for i, e := range x.Endpoints {
			if value, has := e.Pod.Labels[key]; has {
				byValue[value] = append(byValue[value], i)
			}
		}
		x.byLabel[key] = byValue
	}
	return byValue
}

// class is a combination of policies. The pods that have the same one share a chain.
type class struct {
	// parent has the rest of the combination.
	parent   *class
	policies []*Policy
}

// classes returns the class of each endpoint in a direction, or nil for one that no policy isolates.
func (x *index) classes(d Direction) []*class {
	bySubjects := map[string][]*Policy{}
	for _, p := range x.Policies {
		if _, isolates := p.rules[d]; isolates {
			bySubjects[p.subjects.key] = append(bySubjects[p.subjects.key], p)
		}
	}
	classes := make([]*class, len(x.Endpoints))
	for _, policies := range bySubjects {
		extended := map[*class]*class{}
		for _, i := range x.find(policies[0].subjects) {
			if extended[classes[i]] == nil {
				extended[classes[i]] = &class{classes[i], policies}
			}
			classes[i] = extended[classes[i]]
		}
	}
	return classes
}

// allowed gathers the class's rules by port.
func (c *class) allowed(d Direction) map[port]peers {
	byPort := map[port]peers{}
	for ; c != nil; c = c.parent {
		for _, policy := range c.policies {
			for _, r := range policy.rules[d] {
				for _, p := range r.ports {
					have := byPort[p]
					byPort[p] = peers{have.anyone || r.anyone, append(have.selectors, r.selectors...), append(have.blocks, r.blocks...)}
				}
			}
		}
	}
	return byPort
}
