// Package checks validates a cluster with real pods, in a new namespace for each run.
package checks

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	snapshotclient "github.com/kubernetes-csi/external-snapshotter/client/v8/clientset/versioned/typed/volumesnapshot/v1"
	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
)

// Config says which cluster to check, and how.
type Config struct {
	REST *rest.Config
	// Image is the toolbox image.
	Image     string
	DNSDomain string
	// Nodes are the names of nodes that must exist. Any others are checked too.
	Nodes []string
	// Metrics adds the check of metrics-server.
	Metrics bool
	// Storage says that the cluster should have volumes. Without it their checks are skipped.
	Storage bool
	// Snapshots adds the checks of snapshots and clones to those of Storage.
	Snapshots bool
	// NoPolicies is why the cluster is not meant to enforce NetworkPolicies. If it is set, their check is skipped.
	NoPolicies string
	// RuntimeClasses are the extra runtimes, each of which gets a check.
	RuntimeClasses []string
	// DualStack adds the check of IPv6.
	DualStack bool
	// LocalVolumes and Ingress add the checks of those add-ons.
	LocalVolumes, Ingress bool
	// LoadBalancer adds the check of a LoadBalancer Service.
	LoadBalancer bool
	// CheckTimeout is how long each check may take to pass. Zero means two minutes.
	CheckTimeout time.Duration
	// Log, if set, gets the progress. It is never called concurrently.
	Log func(line string)
}

// check is one thing that must hold. It starts when those that it needs have passed.
type check struct {
	name  string
	needs []string
	// try is repeated until it returns nil or the time is up.
	try func(context.Context) error
}

// run is one validation of a cluster.
type run struct {
	Config
	in        *workspace
	namespace *namespaceOwner
	nodes     *nodeSet
	probes    *probes
	ceph      *cephChecks
}

func (r *run) checks() []check {
	ps := r.probes
	list := []check{
		{"nodes", nil, r.nodes.allReady},
		{"control-plane", nil, func(ctx context.Context) error { return controlPlaneHealthy(ctx, r.in) }},
		// The Service is made first, so that kube-proxy and DNS learn of it while the pods start.
		{"namespace", nil, inOrder(r.namespace.create, ps.expose)},
		{"pods", []string{"nodes", "namespace"}, ps.startPods},
		{"deployment", []string{"nodes", "namespace"}, rollout{r.in}.try},
		{"logs", []string{"pods"}, ps.onEveryNode(ps.readLogs)},
		{"exec", []string{"pods"}, ps.onEveryNode(ps.echo)},
		{"port-forward", []string{"pods"}, ps.onEveryNode(ps.forwardPort)},
		{"pod-to-pod", []string{"exec"}, ps.podToPod(ipv4)},
		{"cluster-ip", []string{"exec"}, ps.onEveryNode(ps.callClusterIPs(&ps.service))},
		{"node-port", []string{"exec"}, ps.onEveryNode(ps.callNodePort)},
		{"dns", []string{"exec"}, ps.onEveryNode(ps.resolve(&ps.service))},
	}
	if r.Metrics {
		list = append(list, check{"metrics", []string{"nodes"}, r.nodes.measured})
	}
	if r.NoPolicies == "" {
		list = append(list, check{policyCheckName, []string{"exec"}, ps.policy()})
	}
	for _, class := range r.RuntimeClasses {
		list = append(list, runtimeCheck(r.in, class))
	}
	if r.DualStack {
		list = append(list, check{"dual-stack", []string{"exec"}, ps.dualStack()})
	}
	if r.LocalVolumes {
		list = append(list, localVolumeCheck(r.in, r.nodes))
	}
	if r.Ingress {
		list = append(list, ps.ingressChecks()...)
	}
	if r.LoadBalancer {
		list = append(list, check{"load-balancer", []string{"exec"}, ps.loadBalancer()})
	}
	if r.Storage {
		list = append(list, r.ceph.volumes()...)
	}
	if r.Storage && r.Snapshots {
		list = append(list, r.ceph.snapshots()...)
	}
	return list
}

// Run makes all checks, and cleans up after them even if ctx is cancelled.
func Run(ctx context.Context, c Config) Report {
	client, remote, err := connect(c)
	var snapshots snapshotclient.SnapshotV1Interface
	if err == nil {
		snapshots, err = connectSnapshots(c.REST)
	}
	if err != nil {
		return Report{Results: []Result{{Name: "connect", Err: err}}}
	}
	return newRun(c, client, snapshots, remote).all(ctx)
}

func connect(c Config) (kubernetes.Interface, remote, error) {
	if c.REST == nil || c.Image == "" || c.DNSDomain == "" {
		return nil, nil, errors.New("cannot check a cluster without its credentials, its DNS domain and the toolbox image")
	}
	config := rest.CopyConfig(c.REST)
	// The timeout grows with CheckTimeout. On a slow node, retries of calls that timed out would crowd out those that
	// could finish.
	config.QPS, config.Burst, config.Timeout = 100, 200, max(callTimeout, c.CheckTimeout/6)
	client, err := kubernetes.NewForConfig(config)
	if err != nil {
		return nil, nil, fmt.Errorf("cannot make an API client: %w", err)
	}
	return client, liveCluster{config, client}, nil
}

// podSecurityLevel is the strictest that admits the pod of the raw device's check, which runs as root.
const podSecurityLevel = "baseline"

func newNamespaceName() string { return owner + "-" + rand.String(5) }

func newRun(c Config, client kubernetes.Interface, snapshots snapshotclient.SnapshotV1Interface, remote remote) *run {
	c.CheckTimeout = cmp.Or(max(c.CheckTimeout, 0), 2*time.Minute)
	in := &workspace{client: client, snapshots: snapshots, remote: remote, namespace: newNamespaceName(), image: c.Image, log: c.Log}
	nodes := &nodeSet{client: client, wanted: c.Nodes}
	return &run{
		Config: c, in: in, namespace: &namespaceOwner{in: in, level: podSecurityLevel}, nodes: nodes,
		probes: &probes{in: in, nodes: nodes, dnsDomain: c.DNSDomain, withGuarded: c.NoPolicies == ""},
		ceph:   &cephChecks{in: in, nodes: nodes},
	}
}

func (r *run) all(ctx context.Context) Report {
	type outcome struct {
		done chan struct{}
		*Result
	}
	list := r.checks()
	// No run lasts longer than all its checks in a row.
	r.namespace.lifetime = time.Duration(len(list))*r.CheckTimeout + cleanUpTimeout
	results := make([]Result, len(list))
	outcomes := map[string]outcome{}
	for i, c := range list {
		outcomes[c.name] = outcome{make(chan struct{}), &results[i]}
	}
	var group sync.WaitGroup
	for _, c := range list {
		group.Go(func() {
			own := outcomes[c.name]
			defer close(own.done)
			var skipped string
			for _, name := range c.needs {
				needed := outcomes[name]
				<-needed.done
				if needed.Err != nil {
					skipped = cmp.Or(skipped, "check "+name+" failed")
				}
				skipped = cmp.Or(skipped, needed.Skipped)
			}
			if skipped != "" {
				*own.Result = Result{Name: c.name, Skipped: skipped}
				r.in.logf("%s: skipped because %s", c.name, skipped)
				return
			}
			*own.Result = r.perform(ctx, c, r.CheckTimeout)
		})
	}
	group.Wait()
	if r.NoPolicies != "" {
		results = append(results, Result{Name: policyCheckName, Skipped: r.NoPolicies, Inapplicable: true})
		r.in.logf("%s: skipped because %s", policyCheckName, r.NoPolicies)
	}
	if !r.Storage {
		const why = "the cluster has no Ceph"
		for _, c := range r.ceph.volumes() {
			results = append(results, Result{Name: c.name, Skipped: why, Inapplicable: true})
		}
		r.in.logf("storage: skipped because %s", why)
	}
	if r.namespace.started {
		results = append(results, r.perform(context.WithoutCancel(ctx), check{name: "clean-up", try: r.namespace.cleanUp()}, cleanUpTimeout))
	}
	return Report{Results: results}
}

func (r *run) perform(ctx context.Context, c check, timeout time.Duration) Result {
	start := time.Now()
	err := retry(ctx, timeout, c.try, func(cause error) { r.in.logf("%s: waiting: %s", c.name, summary(cause)) })
	result := Result{Name: c.name, Duration: time.Since(start), Err: err}
	if err != nil {
		r.in.logf("%s: failed: %s", c.name, summary(err))
	} else {
		r.in.logf("%s: passed in %.1fs", c.name, result.Duration.Seconds())
	}
	return result
}

// summary fits an error that has a line for each cause on one line.
func summary(err error) string {
	first, rest, more := strings.Cut(err.Error(), "\n")
	if !more {
		return first
	}
	return fmt.Sprintf("%s (and %d more)", first, strings.Count(rest, "\n")+1)
}
