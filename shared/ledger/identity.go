package ledger

import (
	"cmp"
	"crypto/sha256"
	"fmt"
)

// ClusterID tells a cluster from every other. It never changes, since the names of
// the cluster's volumes in Ceph are made from it. It is the hash of the cluster's first CA.
type ClusterID string

// NewClusterID returns the ID of a cluster that is founded with this CA certificate.
func NewClusterID(caPEM string) ClusterID { return ClusterID(hashCA(caPEM)) }

// Short is the part of the ID that goes into names.
func (id ClusterID) Short() string { return fmt.Sprintf("%.12s", id) }

// Identity names a cluster and the etcd that holds its data.
type Identity struct {
	ID     ClusterID `json:"caHash"`
	EtcdID uint64    `json:"etcdID,string"`
	// Replaces is the EtcdID from before the last restore.
	Replaces uint64 `json:"replaces,string,omitempty"`
}

// ClusterID returns the cluster's ID, which is empty until the cluster is founded.
func (l Ledger) ClusterID() ClusterID { return l.Cluster.ID }

// TrustsCA reports whether the certificates are exactly those of the Kubernetes CAs that the cluster trusts now.
func (l Ledger) TrustsCA(caPEM string) bool {
	return hashCA(caPEM) == cmp.Or(l.CAHash, string(l.Cluster.ID))
}

func hashCA(caPEM string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(caPEM))) }
