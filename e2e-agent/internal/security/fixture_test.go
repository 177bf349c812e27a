package security

import (
	"io/fs"
	"net/netip"
	"slices"
	"strings"
	"time"

	rbacv1 "k8s.io/api/rbac/v1"
	"sigs.k8s.io/yaml"

	"coven/shared/inspect"
)

var now = time.Date(2030, 1, 2, 0, 0, 0, 0, time.UTC)

// flags reads a command line as a node does, so a check of a flag that stays on the node cannot pass these tests.
func flags(line string) inspect.Flags { return inspect.ParseFlags(strings.Fields(line)).Public() }

func parse[T any](text string) (value T) {
	if err := yaml.UnmarshalStrict([]byte(text), &value); err != nil {
		panic(err)
	}
	return value
}

func plainPort(address string) inspect.Port {
	return inspect.Port{Address: netip.MustParseAddrPort(address)}
}

func tlsPort(address, path string, status int) inspect.Port {
	p := plainPort(address)
	p.TLS, p.Answers = &inspect.TLS{NotAfter: now.AddDate(1, 0, 0)}, []inspect.Answer{{Path: path, Status: status}}
	return p
}

func soundWorker(name string) Node {
	n := Node{Name: name}
	n.Processes = map[inspect.Program]inspect.Process{
		inspect.Kubelet:   {Ports: []inspect.Port{tlsPort("[::]:10250", "/pods", 401), plainPort("127.0.0.1:10248")}},
		inspect.KubeProxy: {Config: &inspect.Config{EnableProfiling: new(false)}},
	}
	n.Files = []inspect.File{
		{Path: "/etc/kubernetes", Use: inspect.Setting, Mode: fs.ModeDir | 0o755},
		{Path: "/etc/kubernetes/kubelet.conf", Use: inspect.Credential, Mode: 0o600},
		{Path: "/run/containerd/containerd.sock", Use: inspect.RuntimeSocket, Mode: fs.ModeSocket | 0o660},
		{Path: "/var/lib/kubelet/config.yaml", Use: inspect.NodeConfig, Mode: 0o600},
	}
	kubelet(`{authorization: {mode: Webhook}, enableProfilingHandler: false, podPidsLimit: 8192, seccompDefault: true,
		systemReserved: {cpu: 70m, memory: 256Mi}, shutdownGracePeriod: 30s}`)(&n)
	return n
}

func soundMaster(name string) Node {
	n := soundWorker(name)
	n.Master, n.PrivilegedPod.Refused, n.Secrets = true, true, []inspect.StoredSecrets{{Provider: "secretbox", Count: 3}}
	n.Processes[inspect.APIServer] = inspect.Process{
		Flags: flags(`--authorization-config=/etc/kubernetes/authorization/config.json
			--enable-admission-plugins=NodeRestriction,EventRateLimit,DenyServiceExternalIPs
			--enable-bootstrap-token-auth=false --kubelet-certificate-authority=/etc/kubernetes/pki/ca.crt --etcd-cafile=/etc/kubernetes/pki/etcd/ca.crt
			--requestheader-allowed-names=front-proxy-client --profiling=false --service-account-extend-token-expiration=false
			--audit-policy-file=/etc/kubernetes/options/audit-policy.json --audit-log-path=/var/log/kubernetes/audit/audit.log
			--audit-log-maxage=30 --audit-log-maxbackup=10 --audit-log-maxsize=100`),
		Ports:      []inspect.Port{tlsPort("[::]:6443", "/version", 401)},
		AuditRules: parse[[]inspect.AuditRule](`[{level: None, nonResourceURLs: [/readyz]}, {level: Metadata}]`),
		Authorities: []inspect.Authority{
			{Flag: "client-ca-file", Keys: []string{"aa"}}, {Flag: "requestheader-client-ca-file", Keys: []string{"bb"}}, {Flag: "etcd-cafile", Keys: []string{"cc"}},
		},
	}
	authorizers("coven-removed", "Node", "RBAC")(&n)
	n.Processes[inspect.ControllerManager] = inspect.Process{
		Flags: flags("--profiling=false --terminated-pod-gc-threshold=1000 --use-service-account-credentials=true"),
		Ports: []inspect.Port{tlsPort("127.0.0.1:10257", "/metrics", 403)},
	}
	n.Processes[inspect.Scheduler] = inspect.Process{Flags: flags("--profiling=false"), Ports: []inspect.Port{tlsPort("127.0.0.1:10259", "/metrics", 403)}}
	n.Processes[inspect.Etcd] = inspect.Process{
		Ports: []inspect.Port{tlsPort("10.0.0.2:2379", "/version", 0), tlsPort("10.0.0.2:2380", "/version", 0), plainPort("127.0.0.1:2381")},
	}
	n.Files = append(n.Files,
		inspect.File{Path: "/var/lib/etcd", Use: inspect.EtcdData, Mode: fs.ModeDir | 0o700},
		inspect.File{Path: auditPath, Use: inspect.AuditLog, Mode: 0o600})
	return n
}

const auditPath = "/var/log/kubernetes/audit/audit.log"

// soundCluster is like one under the profile cis, with some of Kubernetes' own bindings.
func soundCluster() Cluster {
	return Cluster{Time: now, Nodes: []Node{soundMaster("master/0"), soundWorker("worker/0")}, Grants: []Grant{
		grant("", "{kind: Group, name: 'system:masters'}", everything),
		grant("", "{kind: Group, name: 'system:unauthenticated'}", "{nonResourceURLs: [/healthz, /version], verbs: [get]}"),
		grant("", "{kind: Group, name: 'system:authenticated'}", "{apiGroups: [authorization.k8s.io], resources: [selfsubjectaccessreviews], verbs: [create]}"),
		grant("", "{kind: Group, name: 'system:serviceaccounts'}", "{apiGroups: [certificates.k8s.io], resources: [clustertrustbundles], verbs: [get, list, watch]}"),
		grant("", "{kind: ServiceAccount, namespace: kube-system, name: generic-garbage-collector}", "{apiGroups: ['*'], resources: ['*'], verbs: [delete, get, patch]}"),
	}}
}

const everything = "{apiGroups: ['*'], resources: ['*'], verbs: ['*']}"

func grant(namespace, subject, rule string) Grant {
	return Grant{Namespace: namespace, Name: "b", Role: "r", Subjects: []rbacv1.Subject{parse[rbacv1.Subject](subject)}, Rules: []rbacv1.PolicyRule{parse[rbacv1.PolicyRule](rule)}}
}

// The functions below make changes to a node.

func process(program inspect.Program, change func(*inspect.Process)) func(*Node) {
	return func(n *Node) {
		p := n.Processes[program]
		change(&p)
		n.Processes[program] = p
	}
}

// with replaces the program's flags of the same names.
func with(program inspect.Program, line string) func(*Node) {
	return process(program, func(p *inspect.Process) {
		for _, f := range flags(line) {
			p.Flags = append(without(p.Flags, f.Name), f)
		}
	})
}

func lacking(program inspect.Program, name string) func(*Node) {
	return process(program, func(p *inspect.Process) { p.Flags = without(p.Flags, name) })
}

func without(all inspect.Flags, name string) (rest inspect.Flags) {
	for _, f := range all {
		if f.Name != name {
			rest = append(rest, f)
		}
	}
	return rest
}

func firstPort(program inspect.Program, change func(*inspect.Port)) func(*Node) {
	return func(n *Node) { change(&n.Processes[program].Ports[0]) }
}

func answers(program inspect.Program, status int) func(*Node) {
	return firstPort(program, func(p *inspect.Port) { p.Answers[0].Status = status })
}

func listens(program inspect.Program, port inspect.Port) func(*Node) {
	return process(program, func(p *inspect.Process) { p.Ports = append(p.Ports, port) })
}

func configured(program inspect.Program, config string) func(*Node) {
	return process(program, func(p *inspect.Process) { p.Config = parse[*inspect.Config](config) })
}

func audits(rules string) func(*Node) {
	return process(inspect.APIServer, func(p *inspect.Process) { p.AuditRules = parse[[]inspect.AuditRule](rules) })
}

// authorizers sets the authorization file. A name in lower case is a webhook's.
func authorizers(names ...string) func(*Node) {
	return process(inspect.APIServer, func(p *inspect.Process) {
		p.Authorizers = nil
		for _, name := range names {
			a := inspect.Authorizer{Type: name, Name: strings.ToLower(name)}
			if a.Name == name {
				a.Type = "Webhook"
			}
			p.Authorizers = append(p.Authorizers, a)
		}
	})
}

// modes puts a flag in the place of the authorization file.
func modes(list string) func(*Node) {
	return process(inspect.APIServer, func(p *inspect.Process) {
		p.Flags, p.Authorizers = append(without(p.Flags, "authorization-config"), flags("--authorization-mode="+list)...), nil
	})
}

func kubelet(fields string) func(*Node) {
	return func(n *Node) {
		if err := yaml.UnmarshalStrict([]byte(strings.ReplaceAll(fields, "\t", " ")), &n.Kubelet); err != nil {
			panic(err)
		}
	}
}

func file(path string, change func(*inspect.File)) func(*Node) {
	return func(n *Node) {
		change(&n.Files[slices.IndexFunc(n.Files, func(f inspect.File) bool { return f.Path == path })])
	}
}

func chmod(path string, mode fs.FileMode) func(*Node) {
	return file(path, func(f *inspect.File) { f.Mode = f.Mode.Type() | mode })
}

func chown(path string, uid, gid uint32) func(*Node) {
	return file(path, func(f *inspect.File) { f.UID, f.GID = uid, gid })
}
