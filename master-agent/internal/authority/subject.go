package authority

import (
	"fmt"
	"net/netip"

	"coven/shared/agent/api"
	"coven/shared/catalog"
	"coven/shared/ledger"
	"coven/shared/monitoring"
)

// AdminGroup is bound to cluster-admin, as on any kubeadm cluster.
const AdminGroup = "kubeadm:cluster-admins"

// Subject is the names in a certificate.
type Subject struct {
	User   string
	Groups []string
	// Host and Address make it a server's certificate.
	Host    string
	Address netip.Addr
}

// Operator is the subject of an administrator's kubeconfig.
func Operator() Subject { return Subject{User: "coven:operator", Groups: []string{AdminGroup}} }

// MetricsReader is the subject of a scraper. It is in no group, so it has only the rights that are given to its name.
func MetricsReader(name string) Subject { return Subject{User: monitoring.User(name)} }

// ForOperator returns the names that an operator's request is for.
func ForOperator(l ledger.Ledger, r api.CertificateRequest) (Subject, error) {
	switch r.Purpose {
	case api.Admin:
		return Operator(), nil
	case api.MetricsReader:
		reader, err := monitoring.ChooseReader(l, r.Reader)
		return MetricsReader(reader), err
	}
	return Subject{}, fmt.Errorf("an operator is not entitled to a certificate for %.40q", r.Purpose)
}

// UnitName stands for a unit in Kubernetes. Unit names are never reused, so
// rights can be given and refused by it, although certificates cannot be recalled.
func UnitName(unit ledger.Unit) string { return "coven:unit:" + string(unit) }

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
		return Subject{User: node, Groups: []string{"system:nodes", UnitName(g.Unit)}}, nil
	case purpose == api.KubeletServing && g.Role.IsNode():
		return Subject{User: node, Groups: []string{"system:nodes"}, Host: g.Node, Address: g.Address}, nil
	case purpose == api.Admin && g.Role == catalog.E2E:
		return Subject{User: UnitName(g.Unit)}, nil
	}
	return Subject{}, fmt.Errorf("a %s unit is not entitled to a certificate for %.40q", g.Role, purpose)
}
