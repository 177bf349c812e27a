package catalog

// The fixed ports, besides the agents' own and the API server's.
const (
	KubeletPort    = 10250
	EtcdClientPort = 2379
	EtcdPeerPort   = 2380
	VXLANPort      = 4789
	CephPortV2     = 3300
	CephPortV1     = 6789
	// cephFirstDaemonPort is the lowest of those that Ceph's other daemons pick from.
	cephFirstDaemonPort = 6800
)

// Callers says which of a model's machines need a port.
type Callers int

// The kinds of callers.
const (
	FromAll Callers = iota
	FromNodes
	FromMasters
)

// Port is one that a unit listens on for other machines.
type Port struct {
	Number uint16
	UDP    bool
	Use    string
	From   Callers
}

// Listening lists the ports that a firewall must leave open on a role's machine.
func Listening(role Role, backend Backend) []Port {
	own := ForRole(role).Ports
	ports := []Port{{own.Gossip, false, "gossip", FromAll}, {own.Gossip, true, "gossip", FromAll}, {own.API, false, "the agent", FromAll}}
	if role.IsNode() {
		ports = append(ports, Port{KubeletPort, false, "the kubelet", FromMasters})
		if backend == VXLAN {
			ports = append(ports, Port{VXLANPort, true, "the pod network", FromNodes})
		}
	}
	switch role {
	case Master:
		ports = append(ports, Port{APIServerPort, false, "the Kubernetes API", FromAll},
			Port{EtcdClientPort, false, "etcd", FromMasters}, Port{EtcdPeerPort, false, "etcd", FromMasters})
	case Ceph:
		ports = append(ports, Port{CephPortV2, false, "Ceph's monitor", FromNodes}, Port{CephPortV1, false, "Ceph's monitor", FromNodes},
			Port{cephFirstDaemonPort, false, "Ceph's daemons, which use 6800 to 7300", FromNodes})
	}
	return ports
}
