package pki

import (
	"fmt"

	clientcmd "k8s.io/client-go/tools/clientcmd/api/v1"
	"sigs.k8s.io/yaml"
)

// Kubeconfig renders a kubeconfig whose cluster, user and context are all
// called name. server is HOST:PORT.
func (c Credential) Kubeconfig(name, server string) ([]byte, error) {
	return c.kubeconfig(name, name, clientcmd.Cluster{Server: "https://" + server})
}

// KubeconfigVia is Kubeconfig for a balancer that the API servers'
// certificates do not name.
func (c Credential) KubeconfigVia(name, balancer string) ([]byte, error) {
	// The cluster gets another name than the context. If they are equal, upstream's tests drop tls-server-name.
	return c.kubeconfig(name, "coven-"+name, clientcmd.Cluster{Server: "https://" + balancer, TLSServerName: ServerName})
}

func (c Credential) kubeconfig(name, clusterName string, cluster clientcmd.Cluster) ([]byte, error) {
	cluster.CertificateAuthorityData = []byte(c.CA)
	user := clientcmd.AuthInfo{ClientCertificateData: []byte(c.Certificate), ClientKeyData: []byte(c.Key)}
	data, err := yaml.Marshal(clientcmd.Config{
		APIVersion:     "v1",
		Kind:           "Config",
		Clusters:       []clientcmd.NamedCluster{{Name: clusterName, Cluster: cluster}},
		AuthInfos:      []clientcmd.NamedAuthInfo{{Name: name, AuthInfo: user}},
		Contexts:       []clientcmd.NamedContext{{Name: name, Context: clientcmd.Context{Cluster: clusterName, AuthInfo: name}}},
		CurrentContext: name,
	})
	if err != nil {
		return nil, fmt.Errorf("cannot render a kubeconfig: %w", err)
	}
	return data, nil
}
