// Package kube is the master's use of the Kubernetes API: it keeps objects in
// place, marks nodes and drains them.
package kube

import (
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"time"

	snapshotclient "github.com/kubernetes-csi/external-snapshotter/client/v8/clientset/versioned/typed/volumesnapshot/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	coordinationv1 "k8s.io/client-go/applyconfigurations/coordination/v1"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"

	"coven/shared/catalog"
	"coven/shared/pki"
)

// manager is Coven's name in the managed fields of objects.
const manager = "coven"

// Timeout bounds a phase's calls, so that a silent API delays no repair for long.
const Timeout = 8 * time.Second

// Client calls the master's own API server. The node's proxy cuts connections
// to a departing master just as its drain begins, and an eviction that is cut
// short uses up a disruption budget for two minutes.
type Client struct {
	Objects   *Objects
	Extras    Extras
	Workloads Workloads
	Nodes     Nodes
	// Snapshots calls the API of volume snapshots, which a cluster may lack.
	Snapshots snapshotclient.SnapshotV1Interface

	typed kubernetes.Interface
}

// NewClient makes a client that presents a credential. It does not connect.
func NewClient(credential pki.Source) (*Client, error) {
	config := &rest.Config{
		Host: fmt.Sprint("https://127.0.0.1:", catalog.APIServerPort), UserAgent: manager, QPS: 100, Burst: 200,
		Transport:      utilnet.SetTransportDefaults(&http.Transport{TLSClientConfig: credential.TLS(pki.ServerName)}),
		WarningHandler: rest.NoWarnings{},
	}
	typed, err := kubernetes.NewForConfig(config)
	if err != nil {
		return nil, fmt.Errorf("cannot make a Kubernetes client: %w", err)
	}
	untyped, err := dynamic.NewForConfig(config)
	if err != nil {
		return nil, fmt.Errorf("cannot make a Kubernetes client: %w", err)
	}
	partial, err := metadata.NewForConfig(config)
	if err != nil {
		return nil, fmt.Errorf("cannot make a Kubernetes client: %w", err)
	}
	snapshots, err := snapshotclient.NewForConfig(config)
	if err != nil {
		return nil, fmt.Errorf("cannot make a Kubernetes client: %w", err)
	}
	objects := newObjects(untyped, typed.DiscoveryClient)
	return &Client{Objects: objects, Extras: Extras{typed, partial, objects}, Workloads: Workloads{typed, objects}, Nodes: Nodes{typed}, Snapshots: snapshots, typed: typed}, nil
}

// Typed returns client-go's own client, for packages that make their own calls.
func (c *Client) Typed() kubernetes.Interface { return c.typed }

// Changer makes a change and reports it. In a dry run it only reports.
type Changer func(what string, do func() error) error

// Logged returns a Changer that logs each change that succeeds.
func Logged(log *slog.Logger) Changer {
	return func(what string, do func() error) error {
		err := do()
		if err == nil {
			log.Info(what)
		}
		return err
	}
}

// CheckWrite renews a Lease that exists only to show that writes work. All masters share it.
func (c *Client) CheckWrite(ctx context.Context) error {
	lease := coordinationv1.Lease("coven-write-check", metav1.NamespaceSystem).WithSpec(coordinationv1.LeaseSpec().WithRenewTime(metav1.NowMicro()))
	_, err := c.typed.CoordinationV1().Leases(metav1.NamespaceSystem).Apply(ctx, lease, metav1.ApplyOptions{FieldManager: manager, Force: true})
	return err
}
