// Package inspect describes what really runs on a node, for the security checks, and has the call that asks for it.
// The types hold no key, token or file content.
package inspect

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"net/netip"
	"time"

	"coven/shared/agent/api"
)

// Path is where a node's agent serves its Node.
const Path = "/v1/inspection"

const maxAnswerBytes = 4 << 20

// Program is one of Kubernetes' programs.
type Program string

// The programs. All but the kubelet run in a container of that name.
const (
	Kubelet           Program = "kubelet"
	KubeProxy         Program = "kube-proxy"
	APIServer         Program = "kube-apiserver"
	ControllerManager Program = "kube-controller-manager"
	Scheduler         Program = "kube-scheduler"
	Etcd              Program = "etcd"
)

// ControlPlane lists the programs that only masters run.
var ControlPlane = []Program{APIServer, ControllerManager, Scheduler, Etcd}

// Node is what an agent found on its machine.
type Node struct {
	Processes map[Program]Process `json:"processes"`
	Files     []File              `json:"files"`
	// Secrets counts the Secrets in etcd by how they are stored. Only a master has it.
	Secrets []StoredSecrets `json:"secrets,omitempty"`
	// Problems lists what could not be read. If there are any, the rest is incomplete.
	Problems []string `json:"problems,omitempty"`
}

// Process is a running program, with what the files that it names say.
type Process struct {
	Flags Flags `json:"flags,omitempty"`
	// Ports is empty for kube-proxy, which also listens on behalf of Services.
	Ports []Port `json:"ports,omitempty"`
	// Config is set for a kube-proxy or a scheduler that has a configuration file.
	Config *Config `json:"config,omitempty"`
	// Authorizers lists those of the API server's authorization file, in order.
	Authorizers []Authorizer `json:"authorizers,omitempty"`
	// AuditRules is the API server's audit policy.
	AuditRules []AuditRule `json:"auditRules,omitempty"`
	// Authorities has the CA files that the API server names.
	Authorities []Authority `json:"authorities,omitempty"`
}

// Config is a part of kube-proxy's or the scheduler's configuration file.
type Config struct {
	EnableProfiling    *bool  `json:"enableProfiling,omitempty"`
	MetricsBindAddress string `json:"metricsBindAddress,omitempty"`
}

// Authorizer is an entry of the API server's authorization file.
type Authorizer struct {
	Type string `json:"type"`
	Name string `json:"name"`
}

// AuditRule is a rule of an audit policy, in upstream's form.
type AuditRule struct {
	Level           string           `json:"level"`
	Users           []string         `json:"users,omitempty"`
	UserGroups      []string         `json:"userGroups,omitempty"`
	Verbs           []string         `json:"verbs,omitempty"`
	Namespaces      []string         `json:"namespaces,omitempty"`
	NonResourceURLs []string         `json:"nonResourceURLs,omitempty"`
	Resources       []AuditResources `json:"resources,omitempty"`
}

// AuditResources selects resources of one API group.
type AuditResources struct {
	Group         string   `json:"group,omitempty"`
	Resources     []string `json:"resources,omitempty"`
	ResourceNames []string `json:"resourceNames,omitempty"`
}

// Authority is a CA file. It holds several certificates while a key is rotated.
type Authority struct {
	// Flag names the file.
	Flag string `json:"flag"`
	// Keys has a digest of each certificate's public key.
	Keys []string `json:"keys"`
}

// Port is a TCP socket that a process listens on, and how it treated a caller with no credentials.
type Port struct {
	Address netip.AddrPort `json:"address"`
	// TLS is nil for a port that does not speak it.
	TLS *TLS `json:"tls,omitempty"`
	// Answers is empty for such a port too.
	Answers []Answer `json:"answers,omitempty"`
}

// TLS is what handshakes with a port showed.
type TLS struct {
	// OldVersion is the version that it agreed to when offered only those before 1.2. It is empty if it refused.
	OldVersion string `json:"oldVersion,omitempty"`
	// WeakCipher is the suite that it agreed to when offered only those without forward secrecy or without AEAD.
	WeakCipher string `json:"weakCipher,omitempty"`
	// NotAfter is when its certificate expires.
	NotAfter time.Time `json:"notAfter"`
}

// Answer is the outcome of a GET with no credentials.
type Answer struct {
	Path string `json:"path"`
	// Status is zero if the server ended the TLS session instead.
	Status int `json:"status,omitempty"`
}

// Use is what a file is for, which decides who may touch it.
type Use string

// The uses.
const (
	// Credential is a file or folder that holds keys or tokens.
	Credential Use = "credential"
	// NodeConfig is a configuration that only root's programs read.
	NodeConfig Use = "node-config"
	// Setting is any other file that the programs read, or a folder above one of the files.
	Setting       Use = "setting"
	EtcdData      Use = "etcd-data"
	AuditLog      Use = "audit-log"
	RuntimeSocket Use = "runtime-socket"
)

// File is a file or folder, by its path on the machine.
type File struct {
	Path string      `json:"path"`
	Use  Use         `json:"use"`
	Mode fs.FileMode `json:"mode"`
	UID  uint32      `json:"uid"`
	GID  uint32      `json:"gid"`
	// Empty is set for a file with no content.
	Empty bool `json:"empty,omitempty"`
}

// StoredSecrets counts the Secrets that etcd holds in one form.
type StoredSecrets struct {
	// Provider is the API server's name for the encryption, such as "secretbox". It is empty for plain text.
	Provider string `json:"provider,omitempty"`
	Count    int    `json:"count"`
}

// Ask has a node's agent inspect its machine.
func Ask(ctx context.Context, c *api.Client, node api.Peer) (found Node, err error) {
	answer, err := c.Open(ctx, node, http.MethodGet, Path, nil)
	if refusal, ok := errors.AsType[*api.Error](err); ok && refusal.Status == http.StatusNotFound {
		return found, errors.New("its agent is too old to be inspected")
	} else if err != nil {
		return found, err
	}
	defer answer.Close()
	if err := json.NewDecoder(io.LimitReader(answer, maxAnswerBytes)).Decode(&found); err != nil {
		return found, fmt.Errorf("cannot read the agent's answer: %w", err)
	}
	return found, nil
}
