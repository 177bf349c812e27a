package pki

import (
	"fmt"

	"sigs.k8s.io/yaml"
)

// These few fields stand in for client-go's types, which workers and the
// command line would otherwise link for this alone.
type (
	kubeconfig struct {
		APIVersion     string       `json:"apiVersion"`
		Kind           string       `json:"kind"`
		Clusters       []namedEntry `json:"clusters"`
		Users          []namedEntry `json:"users"`
		Contexts       []namedEntry `json:"contexts"`
		CurrentContext string       `json:"current-context"`
	}
	namedEntry struct {
		Name    string        `json:"name"`
		Cluster *clusterEntry `json:"cluster,omitempty"`
		User    *userEntry    `json:"user,omitempty"`
		Context *contextEntry `json:"context,omitempty"`
	}
	clusterEntry struct {
		Server     string `json:"server"`
		ServerName string `json:"tls-server-name,omitempty"`
		CA         []byte `json:"certificate-authority-data"`
	}
	userEntry struct {
		Certificate []byte `json:"client-certificate-data"`
		Key         []byte `json:"client-key-data"`
	}
	contextEntry struct {
		Cluster string `json:"cluster"`
		User    string `json:"user"`
	}
)

// Kubeconfig renders a kubeconfig whose cluster, user and context are all
// called name. server is HOST:PORT.
func (c Credential) Kubeconfig(name, server string) ([]byte, error) {
	return c.kubeconfig(name, name, clusterEntry{Server: "https://" + server, CA: []byte(c.CA)})
}

// KubeconfigVia is Kubeconfig for a balancer that the API servers'
// certificates do not name.
func (c Credential) KubeconfigVia(name, balancer string) ([]byte, error) {
	// The cluster gets another name than the context. If they are equal, upstream's tests drop tls-server-name.
	return c.kubeconfig(name, "coven-"+name, clusterEntry{Server: "https://" + balancer, ServerName: ServerName, CA: []byte(c.CA)})
}

func (c Credential) kubeconfig(name, clusterName string, cluster clusterEntry) ([]byte, error) {
	data, err := yaml.Marshal(kubeconfig{
		APIVersion:     "v1",
		Kind:           "Config",
		Clusters:       []namedEntry{{Name: clusterName, Cluster: &cluster}},
		Users:          []namedEntry{{Name: name, User: &userEntry{[]byte(c.Certificate), []byte(c.Key)}}},
		Contexts:       []namedEntry{{Name: name, Context: &contextEntry{Cluster: clusterName, User: name}}},
		CurrentContext: name,
	})
	if err != nil {
		return nil, fmt.Errorf("cannot render a kubeconfig: %w", err)
	}
	return data, nil
}
