// Package kube is the master's use of the Kubernetes API: it keeps objects in
// place, marks nodes and drains them.
package kube

import (
	"fmt"

	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"coven/shared/node/kubeadm"
	"coven/shared/pki"
)

// manager is Coven's name in the managed fields of objects.
const manager = "coven"

// Client calls the API through the node's proxy.
type Client struct {
	typed   kubernetes.Interface
	dynamic dynamic.Interface
}

// NewClient makes a client that presents c. It does not connect.
func NewClient(c pki.Credential) (*Client, error) {
	config := &rest.Config{
		Host: "https://" + kubeadm.ProxyAddress(), UserAgent: manager, QPS: 100, Burst: 200,
		TLSClientConfig: rest.TLSClientConfig{CAData: []byte(c.CA), CertData: []byte(c.Certificate), KeyData: []byte(c.Key)},
		WarningHandler:  rest.NoWarnings{},
	}
	typed, err := kubernetes.NewForConfig(config)
	if err != nil {
		return nil, fmt.Errorf("cannot make a Kubernetes client: %w", err)
	}
	untyped, err := dynamic.NewForConfig(config)
	if err != nil {
		return nil, fmt.Errorf("cannot make a Kubernetes client: %w", err)
	}
	return &Client{typed, untyped}, nil
}

// Changer makes a change and tells of it, or in a dry run only tells.
type Changer func(what string, do func() error) error
