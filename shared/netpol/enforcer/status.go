package enforcer

import (
	"cmp"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

// staleAfter is how long a watch may fail before that is reported. An API server's restart takes less.
const staleAfter = 20 * time.Second

// Status is how the enforcer is doing.
type Status struct {
	// Loaded is set once this process has put rules in the kernel, or has stood aside.
	Loaded bool `json:"loaded"`
	// WatchError is why the enforcer has not heard from the API. Forbidden is set if the API refuses the node.
	WatchError string `json:"watchError,omitempty"`
	Forbidden  bool   `json:"forbidden,omitempty"`
	// LoadError is why the kernel has older rules than it should.
	LoadError string  `json:"loadError,omitempty"`
	Faults    []Fault `json:"faults,omitempty"`
	// Other is the pod that enforces instead.
	Other string `json:"other,omitempty"`
}

// Fault is a policy that cannot be programmed.
type Fault struct {
	Policy string `json:"policy"`
	Cause  string `json:"cause"`
}

// watchError returns why one of the kinds cannot be watched. It needs the lock.
func (k *known) watchError() error { return cmp.Or(k.pods.err, k.namespaces.err, k.policies.err) }

func (o objects[T]) isStale(now time.Time) bool {
	return o.err != nil && (o.items == nil || now.Sub(o.failingSince) > staleAfter)
}

func (k *known) status(now time.Time) (s Status) {
	k.read(func() {
		s.Loaded, s.Other = k.loaded > 0, k.outcome.other
		if k.pods.isStale(now) || k.namespaces.isStale(now) || k.policies.isStale(now) {
			s.WatchError, s.Forbidden = k.watchError().Error(), apierrors.IsForbidden(k.watchError())
		}
		if k.outcome.err != nil {
			s.LoadError = firstLine(k.outcome.err)
		}
		for _, p := range k.outcome.faulty {
			s.Faults = append(s.Faults, Fault{p.String(), p.Fault})
		}
	})
	return s
}
