package catalog

import (
	"fmt"
	"slices"
)

// The options' names.
const (
	OptPodCIDR      = "pod-cidr"
	OptServiceCIDR  = "service-cidr"
	OptNodeMaskSize = "node-cidr-mask-size"
	OptDNSDomain    = "dns_domain"
	OptCNIBackend   = "cni-backend"
	OptAPIEndpoint  = "api-endpoint"
	OptExtraSANs    = "extra-sans"
	OptLabels       = "labels"
	OptTaints       = "register-with-taints"
)

// The names of the actions and their parameters.
const (
	ActTest          = "test"
	ActPause         = "pause"
	ActResume        = "resume"
	ActRestart       = "restart"
	ActGetKubeconfig = "get-kubeconfig"
	ActMoveUnit      = "move-unit"
	ActEvictUnit     = "evict-unit"
	// ActDiscardVolumes is the yes that Juju cannot ask for.
	ActDiscardVolumes = "discard-volumes"

	ParamTimeout = "timeout"
	ParamForce   = "force"
	// ParamEmptyDir has the name of kubectl drain's flag.
	ParamEmptyDir = "delete-emptydir-data"
	ParamUnit     = "unit"
	ParamAddress  = "address"
)

// Backend is the way pod traffic crosses between nodes.
type Backend string

// The values of the cni-backend option.
const (
	VXLAN       Backend = "vxlan"
	HostGateway Backend = "host-gw"
	NoBackend   Backend = "none"
)

const kubeControlInterface = "coven-kube-control"

var cniEndpoint = Endpoint{Name: CNI, Interface: "coven-cni", Side: Peer}

var master = Charm{
	Name:    "coven-master",
	Role:    Master,
	Summary: "The Kubernetes control plane, with etcd",
	Ports:   Ports{Gossip: 7710, API: 7711, Metrics: 7712, MetricsProxy: 7713},
	Exposed: []string{fmt.Sprintf("%d/tcp", APIServerPort)},
	Endpoints: []Endpoint{
		{Name: KubeControl, Interface: kubeControlInterface, Side: Provides},
		{Name: CephClient, Interface: cephInterface, Side: Requires},
		{Name: Peers, Interface: "coven-peers", Side: Peer},
		cniEndpoint,
	},
	Options: slices.Concat(rangeOptions, []Option{
		{
			Name:        OptDNSDomain,
			Description: "Domain of the cluster's DNS names.",
			Default:     "cluster.local",
			parse:       into(parseDomain, func(s *Settings, v string) { s.DNSDomain = v }),
			Fixed:       "running pods and service-account tokens carry it",
		},
		{
			Name: OptCNIBackend,
			Description: "How pod traffic crosses nodes: vxlan (an overlay), host-gw (plain routes; " +
				"all nodes on one link) or none (install your own network).",
			Default: string(VXLAN),
			parse:   into(parseBackend, func(s *Settings, v Backend) { s.Backend = v }),
			Fixed:   "running pods are wired for it",
		},
		{
			Name: OptAPIEndpoint,
			Description: "HOST or HOST:PORT of your own DNS name or balancer in front of the masters. " +
				"It goes into kubeconfigs and the API server's certificate; nodes do not use it.",
			parse: into(ParseEndpoint, func(s *Settings, v HostPort) { s.APIEndpoint = v }),
		},
		apiVIP,
		{
			Name:        OptExtraSANs,
			Description: "More names and addresses for the API server's certificate, separated by spaces.",
			parse:       into(ParseSANs, func(s *Settings, v []string) { s.ExtraSANs = v }),
		},
		labels("node-role.kubernetes.io/control-plane="),
		taints("node-role.kubernetes.io/control-plane:NoSchedule"),
	}, policyOptions, monitoringOptions, nodeOptions, clusterOptions, integrationOptions, cephOptions, masterRolloutOptions, etcdOptions, backupOptions, offsiteOptions, accessOptions),
	Actions: sorted(accessActions, monitoringActions, rolloutActions, etcdActions, backupActions, []Action{
		{
			Name:        ActDiscardVolumes,
			Description: "Agree to lose the local volumes of a unit that Juju is removing. Its removal waits for this.",
			Params:      []Param{{Name: ParamUnit, Type: String, Description: "The unit, such as worker/1.", Required: true}},
		},
		{
			Name:        ActEvictUnit,
			Description: "Take a unit whose machine is gone out of the cluster, with no drain. Only for one that remove-unit can no longer name.",
			Params:      []Param{{Name: ParamUnit, Type: String, Description: "The unit, such as worker/1.", Required: true}},
		},
		{
			Name:        ActMoveUnit,
			Description: "Move the grant of a worker or e2e unit whose machine has a new address.",
			Params: []Param{
				{Name: ParamUnit, Type: String, Description: "The unit, such as worker/1.", Required: true},
				{Name: ParamAddress, Type: String, Description: "Its new IPv4 address.", Required: true},
			},
		},
		dump,
		explainPolicy,
		pause,
		{Name: ActRestart, Description: "Restart Coven's containerd, the kubelet, the API server, the controller manager and the scheduler. Pods and etcd keep running."},
		resume,
		unfence,
	}),
}

var worker = Charm{
	Name:    "coven-worker",
	Role:    Worker,
	Summary: "A Kubernetes node that runs workloads",
	Ports:   Ports{Gossip: 7720, API: 7721, Metrics: 7722, MetricsProxy: 7723},
	Exposed: []string{"30000-32767/tcp", "30000-32767/udp"},
	Endpoints: []Endpoint{
		{Name: KubeControl, Interface: kubeControlInterface, Side: Requires},
		cniEndpoint,
	},
	Options: slices.Concat([]Option{labels(""), taints("")}, nodeOptions, workerRolloutOptions),
	Actions: []Action{
		dump,
		explainPolicy,
		pause,
		{Name: ActRestart, Description: "Restart Coven's containerd and the kubelet. Pods keep running."},
		resume,
	},
}

var (
	pause = Action{
		Name:        ActPause,
		Description: "Cordon the node and drain it, within disruption budgets.",
		Params: []Param{
			{Name: ParamTimeout, Type: Integer, Description: "Seconds that the drain may take.", Default: "300"},
			{Name: ParamEmptyDir, Type: Boolean, Description: "Also evict pods that have emptyDir data, and lose that data. A pod with no controller still stops the drain.", Default: "false"},
			{Name: ParamForce, Type: Boolean, Description: "Also evict pods that have emptyDir data or no controller, and lose that.", Default: "false"},
		},
	}
	resume = Action{Name: ActResume, Description: "Let the node take pods again."}
)

var e2e = Charm{
	Name:    "coven-e2e",
	Role:    E2E,
	Summary: "Validates a cluster with real pods",
	Ports:   Ports{Gossip: 7730, API: 7731, Metrics: 7732},
	Endpoints: []Endpoint{
		{Name: KubeControl, Interface: kubeControlInterface, Side: Requires},
	},
	Actions: []Action{dump, testAction},
}

func labels(byDefault string) Option {
	return Option{
		Name:        OptLabels,
		Description: "Node labels, as KEY=VALUE separated by spaces.",
		Default:     byDefault,
		parse:       into(ParseLabels, func(s *Settings, v map[string]string) { s.Labels = v }),
	}
}

func taints(byDefault string) Option {
	return Option{
		Name:        OptTaints,
		Description: "Node taints, as KEY[=VALUE]:EFFECT separated by spaces.",
		Default:     byDefault,
		parse:       into(ParseTaints, func(s *Settings, v []Taint) { s.Taints = v }),
	}
}

// The dump action, which every charm has, and its parameter.
const (
	ActDump           = "dump"
	ParamWorkloadLogs = "workload-logs"
)

var dump = Action{
	Name:        ActDump,
	Description: "Write the unit's logs, files and state, without secrets, to a root-only archive, and return its path. A master adds Events, nodes and pods.",
	Params: []Param{
		{Name: ParamWorkloadLogs, Type: Boolean, Description: "Also take the logs of pods outside kube-system, which may hold your own secrets.", Default: "false"},
	},
}
