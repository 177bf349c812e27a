package extras

import (
	"errors"
	"fmt"
	"maps"
	"sync"
	"time"

	"coven/shared/catalog"
	"coven/shared/spec"
)

// keepUnused is how long a set stays parsed after its last use. It spans a plan, a question and the commit.
const keepUnused = 10 * time.Minute

var errNotHeld = errors.New("this master lacks its value; if no master has it, set it again or reset it")

// Library parses each set once, since a large one takes seconds.
type Library struct {
	// Vault returns the value of a secret option, if this master holds it.
	Vault func(spec.SecretRef) (string, bool)

	mu     sync.Mutex
	parsed map[spec.SecretRef]*parsedSet
}

type parsedSet struct {
	get  func() (set, error)
	used time.Time
}

// read returns the set that a reference stands for. given has the values of a proposal, which the vault may lack.
func (l *Library) read(ref spec.SecretRef, given spec.Secrets) (set, error) {
	if ref == "" {
		return set{}, nil
	}
	l.mu.Lock()
	p := l.parsed[ref]
	if p == nil {
		text, held := given[ref]
		if !held {
			text, held = l.Vault(ref)
		}
		if !held {
			l.mu.Unlock()
			return set{}, errNotHeld
		}
		if l.parsed == nil {
			l.parsed = map[spec.SecretRef]*parsedSet{}
		}
		p = &parsedSet{get: sync.OnceValues(func() (set, error) { return parse(text) })}
		l.parsed[ref] = p
	}
	p.used = time.Now()
	l.mu.Unlock()
	return p.get()
}

// Lists reports whether one of the sets has an object.
func (l *Library) Lists(sets spec.Sets, id catalog.ObjectID) (bool, error) {
	for option, ref := range sets {
		s, err := l.read(ref, nil)
		if err != nil {
			return false, fmt.Errorf("option %s: %w", option, err)
		}
		if s.exactly[id] {
			return true, nil
		}
	}
	return false, nil
}

// forgetUnused frees the sets that nothing has read for a while.
func (l *Library) forgetUnused() {
	l.mu.Lock()
	defer l.mu.Unlock()
	maps.DeleteFunc(l.parsed, func(_ spec.SecretRef, p *parsedSet) bool { return time.Since(p.used) > keepUnused })
}
