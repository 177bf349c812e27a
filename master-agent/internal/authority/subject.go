package authority

import (
	"cmp"
	"fmt"
	"net/netip"
	"time"

	"coven/shared/access"
	"coven/shared/agent/api"
	"coven/shared/catalog"
	"coven/shared/ledger"
	"coven/shared/monitoring"
)

// Subject is the names in a certificate.
type Subject struct {
	User   string
	Groups []string
	// Host and Address make it a server's certificate.
	Host    string
	Address netip.Addr
}

// MetricsReader is the subject of a scraper. It is in no group, so it has only the rights that are given to its name.
func MetricsReader(l ledger.Ledger, name string) Subject {
	return Subject{User: l.Access.ReaderIdentity(name)}
}

// ForOperator returns the names that an operator's request is for, and the certificate's life.
func ForOperator(l ledger.Ledger, key ledger.Key, r api.CertificateRequest) (Subject, time.Duration, error) {
	if r.TTL < 0 || r.TTL > catalog.MaxTTL {
		return Subject{}, 0, fmt.Errorf("a certificate cannot last %s; ask for up to a year", r.TTL)
	}
	switch r.Purpose {
	case api.Admin:
		if o, ok := ledger.OperatorWith(l, key); ok {
			return Subject{User: o.Identity()}, cmp.Or(r.TTL, Life), nil
		}
	case api.User:
		u, err := l.Access.User(r.User)
		return Subject{User: u.Identity(), Groups: u.Groups}, cmp.Or(r.TTL, catalog.UserTTL), err
	case api.MetricsReader:
		reader, err := monitoring.ChooseReader(l, r.Reader)
		return MetricsReader(l, reader), cmp.Or(r.TTL, Life), err
	}
	return Subject{}, 0, fmt.Errorf("an operator is not entitled to a certificate for %.40q", r.Purpose)
}

// For returns the names that a grant entitles its holder to. The caller has no
// say in them.
func For(l ledger.Ledger, g ledger.Grant, purpose api.Purpose) (Subject, error) {
	node := "system:node:" + g.Node
	switch {
	case g.Removal == ledger.Evicted:
		return Subject{}, fmt.Errorf("%s is being removed", g.Unit)
	case !l.Spec.Controlled(g.Unit.App()):
		return Subject{}, fmt.Errorf("%s has no %s relation", g.Unit.App(), catalog.KubeControl)
	case purpose == api.KubeletClient && g.Role.IsNode():
		return Subject{User: node, Groups: []string{"system:nodes", access.UnitName(g.Unit)}}, nil
	case purpose == api.KubeletServing && g.Role.IsNode():
		return Subject{User: node, Groups: []string{"system:nodes"}, Host: g.Node, Address: g.Address}, nil
	case purpose == api.Admin && g.Role == catalog.E2E:
		return Subject{User: access.UnitName(g.Unit)}, nil
	}
	return Subject{}, fmt.Errorf("a %s unit is not entitled to a certificate for %.40q", g.Role, purpose)
}
