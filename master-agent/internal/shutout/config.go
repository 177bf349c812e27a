// Package shutout has a master's API server refuse those who were removed, and ends the streams that they have open.
//
// The API server itself tests each caller, by an expression in its list of authorizers. Only a removed
// caller reaches the agent, which gives the reason. So nobody else depends on a running agent.
package shutout

import (
	"encoding/json"
	"fmt"

	clientcmd "k8s.io/client-go/tools/clientcmd/api/v1"

	"coven/master-agent/internal/controlplane"
	"coven/shared/access"
	"coven/shared/host"
	"coven/shared/ledger"
)

const (
	// webhookAddress is where the agent answers its API server.
	webhookAddress = "127.0.0.1:7714"
	webhookConfig  = controlplane.AuthorizationDir + "/agent.conf"
)

// These are the parts of Kubernetes' AuthorizationConfiguration that Coven sets.
type (
	configuration struct {
		APIVersion  string       `json:"apiVersion"`
		Kind        string       `json:"kind"`
		Authorizers []authorizer `json:"authorizers"`
	}
	authorizer struct {
		Type    string   `json:"type"`
		Name    string   `json:"name"`
		Webhook *webhook `json:"webhook,omitempty"`
	}
	webhook struct {
		Timeout         string      `json:"timeout"`
		UnauthorizedTTL string      `json:"unauthorizedTTL"`
		ReviewVersion   string      `json:"subjectAccessReviewVersion"`
		MatchVersion    string      `json:"matchConditionSubjectAccessReviewVersion"`
		FailurePolicy   string      `json:"failurePolicy"`
		Connection      connection  `json:"connectionInfo"`
		Conditions      []condition `json:"matchConditions"`
	}
	connection struct {
		Type string `json:"type"`
		File string `json:"kubeConfigFile"`
	}
	condition struct {
		Expression string `json:"expression"`
	}
)

// askAgent is an authorizer for the callers that match. onFailure decides while the agent does not answer.
func askAgent(name, match, onFailure string) authorizer {
	return authorizer{Type: "Webhook", Name: name, Webhook: &webhook{
		Timeout: "2s", UnauthorizedTTL: "2s", ReviewVersion: "v1", MatchVersion: "v1", FailurePolicy: onFailure,
		Connection: connection{"KubeConfigFile", webhookConfig}, Conditions: []condition{{match}},
	}}
}

// render returns the API server's files, in the order in which they are to be written. trust is the agent's certificate.
func render(l ledger.Ledger, trust []byte) ([]host.File, error) {
	authorizers := []authorizer{askAgent("coven-removed", access.RemovedIn(l).Expression("request.user", "request.groups"), "Deny")}
	// A new node may take the name while this master's agent is stopped, and its pods must then work.
	if nodes := access.RemovedNodes(l); len(nodes) > 0 {
		authorizers = append(authorizers, askAgent("coven-removed-nodes", access.PodExpression("request.extra", nodes), "NoOpinion"))
	}
	authorizers = append(authorizers, authorizer{Type: "Node", Name: "node"}, authorizer{Type: "RBAC", Name: "rbac"})
	config, err := json.MarshalIndent(configuration{"apiserver.config.k8s.io/v1", "AuthorizationConfiguration", authorizers}, "", "  ")
	if err != nil {
		return nil, fmt.Errorf("cannot encode the API server's authorizers: %w", err)
	}
	const name = "agent"
	kubeconfig, err := json.Marshal(clientcmd.Config{
		APIVersion: "v1", Kind: "Config", CurrentContext: name,
		Clusters: []clientcmd.NamedCluster{{Name: name, Cluster: clientcmd.Cluster{Server: "https://" + webhookAddress, CertificateAuthorityData: trust}}},
		Contexts: []clientcmd.NamedContext{{Name: name, Context: clientcmd.Context{Cluster: name}}},
	})
	if err != nil {
		return nil, fmt.Errorf("cannot encode the API server's way to the agent: %w", err)
	}
	return []host.File{host.Secret(webhookConfig, kubeconfig), host.Secret(controlplane.AuthorizationConfig, config)}, nil
}
